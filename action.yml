name: gpumatrix
description: Installs gpumatrix. Then it runs one command, or else uploads the job's reports when the job ends.
inputs:
  args:
    description: A command and its arguments, such as `gate --tier pull-request`. Quotes group words, backslashes stay, and nothing is expanded.
  row:
    description: The job's row, as an id or as JSON. The default is GPUMATRIX_ROW, or else toJSON(matrix).
  rows:
    description: For `plan` and `gate`, the rows that the workflow kept, as JSON.
    # An input with no default looks like an empty one, and an empty one is a mistake.
    default: (not given)
  jobs:
    description: For `gate` and `publish`, how the test jobs ended. Give it join(needs.*.result).
    default: (not given)
  config:
    description: The config, if it is not at the top of the workspace.
  token:
    description: For the commands that talk to GitHub. No other command gets it.
    default: ${{ github.token }}
  job-matrix:
    description: Leave this as it is.
    default: ${{ toJSON(matrix) }}
  job-status:
    description: Leave this as it is. The runner evaluates it again for the post step.
    default: ${{ job.status }}
  job-id:
    description: Leave this as it is.
    default: ${{ job.check_run_id }}
outputs:
  matrix:
    description: From `plan --format github`, the job matrix.
  matrix_2:
    description: From `plan --format github`, the rows past 256. Further ones go to matrix_3 and on.
  count:
    description: From `plan --format github`, the number of rows.
runs:
  using: node24
  main: action/main.mjs
  post: action/main.mjs
