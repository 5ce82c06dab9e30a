//! The rows that a project would pick by hand, if it knew all its earlier faults: each runs every test, and the rest none.

use crate::matrix::{Fault, FaultLog};

/// Takes the row that adds the most faults for its cost, until no more fit. `rows` have their milliseconds.
pub(super) fn best<'a>(rows: &[(&'a str, u64)], log: &FaultLog, budget_ms: u64) -> Vec<&'a str> {
    let is_on = |fault: &Fault, row: &str| fault.rows.iter().any(|own| own == row);
    let mut uncovered: Vec<_> = log.faults.iter().collect();
    let (mut open, mut chosen, mut left_ms) = (rows.to_vec(), Vec::new(), budget_ms);
    // Once all faults are covered, the rest goes to the rows that have had the most, and then to the cheapest.
    open.sort_by_cached_key(|&(row, ms)| {
        (std::cmp::Reverse(log.faults.iter().filter(|fault| is_on(fault, row)).count()), ms)
    });
    loop {
        open.retain(|&(_, ms)| ms <= left_ms);
        let gains = open.iter().map(|&(row, ms)| {
            uncovered.iter().filter(|fault| is_on(fault, row)).count() as f64 / ms.max(1) as f64
        });
        // Of equals, `min_by` takes the first.
        let Some((at, _)) = gains.enumerate().min_by(|a, b| b.1.total_cmp(&a.1)) else {
            return chosen;
        };
        let (row, ms) = open.remove(at);
        uncovered.retain(|fault| !is_on(fault, row));
        left_ms -= ms;
        chosen.push(row);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_row_counts_for_the_faults_that_no_chosen_row_has() {
        let fault = |rows: &str| Fault {
            id: 0,
            time: 0,
            rows: rows.chars().map(String::from).collect(),
            of_rows: 5,
            suite: String::new(),
            families: Vec::new(),
            tests: 1,
        };
        let faults = ["ab", "ab", "a", "c", "d", "d"].map(fault).into();
        let log = FaultLog { faults, ..FaultLog::default() };
        let rows = [("e", 10), ("d", 30), ("c", 10), ("b", 10), ("a", 10)];
        assert_eq!(best(&rows, &log, 9), [""; 0]);
        assert_eq!(best(&rows, &log, 20), ["a", "c"]);
        assert_eq!(best(&rows, &log, 30), ["a", "c", "b"]);
        assert_eq!(best(&rows, &log, 50), ["a", "c", "d"]);
    }
}
