//! Which rank a process is, by the variables that launchers document.

use super::event::Rank;

/// For each launcher, the variable with the rank, and those that may have the number of ranks on this machine.
///
/// Slurm is last, since `mpiexec` and `torchrun` also run inside its steps.
const VARIABLES: [(&str, &[&str]); 6] = [
    ("RANK", &["LOCAL_WORLD_SIZE", "WORLD_SIZE"]),
    ("OMPI_COMM_WORLD_RANK", &["OMPI_COMM_WORLD_LOCAL_SIZE"]),
    ("MV2_COMM_WORLD_RANK", &["MV2_COMM_WORLD_LOCAL_SIZE"]),
    ("PMI_RANK", &["MPI_LOCALNRANKS", "PMI_SIZE"]),
    ("SLURM_PROCID", &["SLURM_STEP_NUM_TASKS"]),
    ("PMIX_RANK", &[]),
];

/// `None` for a process that is the only one of its job. `variable` looks into the process's environment.
pub(super) fn rank_of<'a>(variable: impl Fn(&str) -> Option<&'a str>) -> Option<Rank> {
    let is_inherited = |name: &str| std::env::var(name).ok().as_deref() == variable(name);
    let number = |name: &str| variable(name)?.parse().ok();
    let rank = VARIABLES.iter().find_map(|&(rank, counts)| {
        // The agent may itself be a rank of some job, and then passes these on unchanged.
        if is_inherited(rank) && counts.iter().all(|count| is_inherited(count)) {
            return None;
        }
        Some(Rank { number: number(rank)?, count: counts.iter().find_map(|count| number(count)) })
    });
    rank.filter(|rank| rank.count != Some(1))
}
