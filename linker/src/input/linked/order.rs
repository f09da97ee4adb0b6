//! The orders in which the dynamic linker searches and starts libraries. Each takes the dependencies of every file.

use indexmap::IndexSet;

/// `root` and all that it needs, in the order of search.
pub fn breadth_first(dependencies: &[&[usize]], root: usize) -> IndexSet<usize> {
    let (mut found, mut next) = (IndexSet::from([root]), 0);
    while let Some(&file) = found.get_index(next) {
        found.extend(dependencies[file]);
        next += 1;
    }
    found
}

/// The order in which `files` start: from last to first, but each after all that it needs.
pub fn of_start(dependencies: &[&[usize]], files: impl DoubleEndedIterator<Item = usize>) -> Vec<usize> {
    let (mut started, mut is_seen) = (Vec::new(), vec![false; dependencies.len()]);
    let mut is_new = |file: usize| !std::mem::replace(&mut is_seen[file], true);
    for root in files.rev() {
        let mut stack = Vec::from_iter(is_new(root).then_some(root));
        while let Some(&file) = stack.last() {
            match dependencies[file].iter().find(|&&dependency| is_new(dependency)) {
                Some(&dependency) => stack.push(dependency),
                None => started.extend(stack.pop()),
            }
        }
    }
    started
}
