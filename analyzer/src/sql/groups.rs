//! The index of a column that has few distinct values. It serves lookups, `GROUP BY` and `ORDER BY`.

use crate::graph::Interner;
use std::hash::Hash;

/// Some rows, in order of their value in one column. Rows of one value keep the order that they had.
pub struct Groups {
    rows: Vec<u32>,
    /// Where the rows of each value start, and then the number of rows.
    starts: Vec<u32>,
}

impl Groups {
    /// Sorts `rows` by their `value`, with a counting sort.
    pub fn new<Value: Hash + Ord>(rows: &[u32], value: impl Fn(u32) -> Value) -> Self {
        let mut values = Interner::default();
        let group_of: Vec<u32> = rows.iter().map(|&row| values.insert_full(value(row)).0 as u32).collect();
        // Each entry turns from the size of its group into the place of the group's next row.
        let mut next = vec![0; values.len()];
        group_of.iter().for_each(|&group| next[group as usize] += 1);
        let mut order = Vec::from_iter(0..values.len());
        order.sort_unstable_by_key(|&group| &values[group]);
        let mut starts = vec![0];
        for group in order {
            let start = starts[starts.len() - 1];
            starts.push(start + std::mem::replace(&mut next[group], start));
        }
        let mut sorted = vec![0; rows.len()];
        for (&row, group) in rows.iter().zip(group_of) {
            sorted[next[group as usize] as usize] = row;
            next[group as usize] += 1;
        }
        Self { rows: sorted, starts }
    }

    /// All the rows.
    pub fn rows(&self) -> &[u32] {
        &self.rows
    }

    /// The rows of one value. `compare` says whether the value of a row is less or greater than that.
    pub fn find(&self, compare: impl Fn(u32) -> std::cmp::Ordering) -> &[u32] {
        let firsts = &self.starts[..self.starts.len() - 1];
        match firsts.binary_search_by(|&start| compare(self.rows[start as usize])) {
            Ok(group) => &self.rows[self.starts[group] as usize..self.starts[group + 1] as usize],
            Err(_) => &[],
        }
    }

    /// All the rows, as a list of their own.
    pub fn into_rows(self) -> Vec<u32> {
        self.rows
    }
}
