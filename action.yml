name: gpumatrix
description: Runs a gpumatrix command, building gpumatrix first if it is not on PATH.
inputs:
  args:
    description: The command and its arguments, such as `run -- pytest`. Quotes group words and keep backslashes, and nothing is expanded.
    required: true
  row:
    description: For `run`, the row as an id or as toJSON(matrix).
    default: local
  token:
    description: For `publish`, `bot`, `wait` and `audit`. No other command gets it.
    default: ${{ github.token }}
outputs:
  matrix:
    description: From `plan --format github`, the job matrix.
    value: ${{ steps.run.outputs.matrix }}
  count:
    description: From `plan --format github`, the number of rows.
    value: ${{ steps.run.outputs.count }}
runs:
  using: composite
  steps:
    - id: run
      shell: bash
      env:
        ARGS: ${{ inputs.args }}
        GPUMATRIX_ROW: ${{ inputs.row }}
        TOKEN: ${{ inputs.token }}
      run: |
        # On Windows, this gives a path without the drive's colon.
        PATH=$PATH:$(cd "$RUNNER_TEMP" && pwd)/gpumatrix/bin
        command -v gpumatrix >/dev/null ||
          env -u TOKEN cargo install --locked --path "$GITHUB_ACTION_PATH/orchestrator" --root "$RUNNER_TEMP/gpumatrix"
        lines=$(xargs printf '%s\n' <<<"$ARGS")
        mapfile -t words <<<"$lines"
        case ${words[0]} in publish | bot | wait | audit) export GITHUB_TOKEN=$TOKEN ;; esac
        unset ARGS TOKEN
        exec gpumatrix "${words[@]}"
