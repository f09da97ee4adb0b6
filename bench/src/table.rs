//! Prints overheads as a Markdown table.

use crate::rounds::Times;
use crate::statistics::{geometric_mean, percent};
use crate::workloads::Workload;

/// A workload's results.
pub struct Row {
    pub workload: &'static Workload,
    pub times: Times,
    /// The ratio of the first column's code size, if it is linked from the system's archives.
    pub size: Option<f64>,
}

pub struct Table {
    has_sizes: bool,
    rows: Vec<Row>,
}

impl Table {
    pub fn start(mut headings: Vec<String>, has_sizes: bool) -> Self {
        headings.extend(has_sizes.then(|| "Code growth".into()));
        println!("| Workload | Native, ms | {}, % |", headings.join(", % | "));
        println!("|---|--:|{}", "--:|".repeat(headings.len()));
        Table { has_sizes, rows: Vec::new() }
    }

    pub fn add(&mut self, row: Row) {
        let note = if row.workload.held_out { " (held out)" } else { "" };
        print!("| {}{note} | {:.0} |", row.workload.name(), 1000.0 * row.times.native);
        for ratios in &row.times.ratios {
            match ratios.map(|ratios| ratios.map(percent)) {
                Some([low, middle, high]) => print!(" {middle:.1} ({low:.1} to {high:.1}) |"),
                None => print!(" |"),
            }
        }
        if self.has_sizes {
            print!("{} |", row.size.map_or(String::new(), |size| format!(" {:.0}", percent(size))));
        }
        println!();
        self.rows.push(row);
    }

    /// Prints the means, and gives back the rows.
    pub fn finish(self) -> Vec<Row> {
        let (held_out, tuned): (Vec<_>, Vec<_>) = self.rows.iter().partition(|row| row.workload.held_out);
        self.print_means("tuned on", &tuned);
        self.print_means("held out", &held_out);
        if !tuned.is_empty() && !held_out.is_empty() {
            self.print_means("all", &Vec::from_iter(&self.rows));
        }
        println!();
        self.rows
    }

    fn print_means(&self, label: &str, rows: &[&Row]) {
        let Some(first) = rows.first() else { return };
        let print = |ratios: Vec<f64>, digits| match ratios.is_empty() {
            true => print!(" |"),
            false => print!(" **{:.digits$}** |", percent(geometric_mean(ratios))),
        };
        print!("| **Geometric mean, {label}** | |");
        for column in 0..first.times.ratios.len() {
            print(rows.iter().filter_map(|row| Some(row.times.ratios[column]?[1])).collect(), 1);
        }
        if self.has_sizes {
            print(rows.iter().filter_map(|row| row.size).collect(), 0);
        }
        println!();
    }
}
