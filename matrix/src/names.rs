//! Gives each test id a number, so that a million results share one copy of it.

use indexmap::IndexSet;

#[derive(Default)]
pub(crate) struct Names {
    ids: IndexSet<String, foldhash::fast::RandomState>,
    /// The number after the one that was last asked for.
    next: usize,
}

impl Names {
    pub(crate) fn number(&mut self, id: &str) -> u32 {
        // Rows mostly list their tests in the same order, which spares the hashing.
        let number = Some(self.next)
            .filter(|&next| self.ids.get_index(next).is_some_and(|known| known == id))
            .or_else(|| self.ids.get_index_of(id))
            .unwrap_or_else(|| self.ids.insert_full(id.to_owned()).0);
        self.next = number + 1;
        number as u32
    }

    /// Takes in the ids of `other`, and returns the number that each of them has here.
    pub(crate) fn absorb(&mut self, other: Self) -> Vec<u32> {
        if self.ids.is_empty() {
            *self = other;
            return (0..self.ids.len() as u32).collect();
        }
        other.ids.iter().map(|id| self.number(id)).collect()
    }

    /// The ids, in the order of their numbers.
    pub(crate) fn into_ids(self) -> Vec<String> {
        self.ids.into_iter().collect()
    }
}
