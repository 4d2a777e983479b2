//! What the aggregate operator asks of a function.

use arrow::array::{Array, ArrayRef};
use fluss_core::error::Result;

use crate::codec::Arena;
use crate::state::{State, Table};

/// A batch of a function's arguments.
pub(super) struct Rows<'a> {
    /// The keys of all groups that the step has met, by their numbers.
    pub(super) keys: &'a Arena,
    /// The number of each row's group.
    pub(super) groups: &'a [usize],
    pub(super) arguments: Vec<ArrayRef>,
    /// A row that the function must not see has the weight 0.
    pub(super) weights: Vec<i64>,
}

impl Rows<'_> {
    /// Hides the rows in which an argument is NULL.
    pub(super) fn skip_nulls(&mut self) {
        for nulls in self.arguments.iter().filter_map(|argument| argument.logical_nulls()) {
            self.weights
                .iter_mut()
                .zip(&nulls)
                .for_each(|(weight, is_valid)| *weight *= i64::from(is_valid));
        }
    }

    /// The index, the group's number and the weight of each row that is not hidden.
    pub(super) fn each(&self) -> impl Iterator<Item = (usize, usize, i64)> {
        let rows = self.groups.iter().zip(&self.weights).enumerate();
        rows.map(|(row, (group, weight))| (row, *group, *weight))
            .filter(|(.., weight)| *weight != 0)
    }
}

pub(super) trait Function: Send {
    /// Takes rows into this step's changes.
    fn take(&mut self, rows: Rows<'_>, state: &mut State) -> Result<()>;

    /// Appends to `new` a group's bytes after this step. It may have taken no row for the group.
    fn merge(
        &self,
        group: usize,
        key: &[u8],
        old: Option<&[u8]>,
        new: &mut Vec<u8>,
        state: &mut State,
    ) -> Result<()>;

    /// Forgets this step's changes.
    fn reset(&mut self);

    /// The value for each group's bytes.
    fn finish(&self, states: &[&[u8]]) -> Result<ArrayRef>;

    /// The table in which it keeps more of each group.
    fn table(&self) -> Option<Table> {
        None
    }
}
