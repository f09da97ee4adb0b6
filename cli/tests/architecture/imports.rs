//! Reads which module of a crate uses which.
//!
//! A use counts against the module that defines the item, however it was re-exported: `use crate::Error` is a use of
//! `error`. Code under `#[cfg(test)]` and links in comments do not count.

use proc_macro2::{Delimiter, TokenStream, TokenTree};
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

/// A path from the crate's root. That of the root itself is empty.
pub type ModulePath = Vec<String>;

/// The modules of one crate, each with the modules that it uses.
pub struct Imports(BTreeMap<ModulePath, BTreeSet<ModulePath>>);

impl Imports {
    /// Reads the crate in this directory of the workspace.
    pub fn of_crate(directory: &str) -> Self {
        let source = crate::root().join(directory).join("src");
        let root = ["lib.rs", "main.rs"].map(|name| source.join(name)).into_iter().find(|path| path.exists());
        Self::of_root(&root.expect("a crate has a root"))
    }

    /// Reads the crate whose root is this file.
    pub fn of_root(file: &Path) -> Self {
        let mut modules = Modules::default();
        modules.read(file, file.parent().unwrap(), Vec::new());
        let uses = |(path, module): (&ModulePath, &Module)| {
            let mut used = BTreeSet::new();
            for mention in &module.mentions {
                match mention.split_last() {
                    Some((last, prefix)) if last == "*" => used.extend(modules.through_glob(path, prefix)),
                    _ => used.extend(modules.owner(path, mention)),
                }
            }
            used.remove(path);
            (path.clone(), used)
        };
        Self(modules.0.iter().map(uses).collect())
    }

    /// Each module with each module that it uses.
    pub fn edges(&self) -> impl Iterator<Item = (&ModulePath, &ModulePath)> {
        self.0.iter().flat_map(|(user, used)| used.iter().map(move |used| (user, used)))
    }

    /// The uses that go from one of `layers` to a later one, as `user -> used`. A layer lists modules, such as
    /// `"cage arch::x86"`, and has all that is inside them. Only the children of the root must all be in some layer.
    pub fn against_layers(&self, layers: &[&str]) -> Vec<String> {
        let layer = |path: &ModulePath| {
            let has = |name: &str| path.starts_with(&name.split("::").map(str::to_owned).collect::<Vec<_>>());
            let found = layers.iter().position(|names| names.split_whitespace().any(has));
            let is_split = || layers.iter().any(|names| names.contains(&format!("{}::", path[0])));
            assert!(found.is_some() || path.len() != 1 || is_split(), "`{}` is in no layer", path[0]);
            found
        };
        self.edges()
            .filter(|(user, used)| layer(user).zip(layer(used)).is_some_and(|(user, used)| user < used))
            .map(|(user, used)| format!("{} -> {}", user.join("::"), used.join("::")))
            .collect()
    }

    /// Each set of sibling modules that use each other in a circle, as the uses that make it one. A folder counts
    /// with all that is in it. What a folder's own `mod.rs` defines belongs to none of its children.
    pub fn cycles(&self) -> Vec<Vec<String>> {
        // Between siblings, with one use that causes each edge.
        let mut edges: BTreeMap<&[String], BTreeMap<&[String], String>> = BTreeMap::new();
        for (user, used) in self.edges() {
            if let Some(level) = user.iter().zip(used).position(|(user, used)| user != used) {
                let example = format!("{} -> {}", user.join("::"), used.join("::"));
                edges.entry(&user[..=level]).or_default().entry(&used[..=level]).or_insert(example);
            }
        }
        let reachable_from = |start| {
            let (mut found, mut queue) = (BTreeSet::new(), vec![start]);
            while let Some(module) = queue.pop() {
                queue
                    .extend(edges.get(module).into_iter().flat_map(BTreeMap::keys).filter(|&&next| found.insert(next)));
            }
            found
        };
        // The members of a cycle all reach the same modules.
        let mut cycles: BTreeMap<_, Vec<String>> = BTreeMap::new();
        for (&user, used) in &edges {
            for (_, example) in used.iter().filter(|&(&used, _)| reachable_from(used).contains(user)) {
                cycles.entry(reachable_from(user)).or_default().push(example.clone());
            }
        }
        cycles.into_values().collect()
    }
}

/// What one module's source says.
#[derive(Default)]
struct Module {
    /// Every path in it, as written.
    mentions: Vec<Vec<String>>,
    /// The names that its `use` declarations bring in.
    bindings: BTreeMap<String, Vec<String>>,
    /// The names of the items that it defines.
    items: BTreeSet<String>,
}

#[derive(Default)]
struct Modules(BTreeMap<ModulePath, Module>);

impl Modules {
    /// Reads the module in `file`, and its children from `directory`.
    fn read(&mut self, file: &Path, directory: &Path, path: ModulePath) {
        let text = std::fs::read_to_string(file).unwrap_or_else(|error| panic!("{}: {error}", file.display()));
        self.scan(text.parse().unwrap(), directory, &path);
    }

    fn scan(&mut self, stream: TokenStream, directory: &Path, path: &ModulePath) {
        let tokens = Vec::from_iter(stream);
        let mut rest = &tokens[..];
        self.0.entry(path.clone()).or_default();
        loop {
            let module = self.0.get_mut(path).unwrap();
            rest = match rest {
                [] => return,
                [TokenTree::Punct(_), TokenTree::Group(attribute), after @ ..]
                    if attribute.to_string().replace(' ', "") == "[cfg(test)]" =>
                {
                    let is_end = |token: &TokenTree| is(token, ";") || braces(token).is_some();
                    &after[after.iter().position(is_end).map_or(after.len(), |end| end + 1)..]
                }
                [keyword, TokenTree::Ident(name), body, after @ ..] if is(keyword, "mod") => {
                    let name = name.to_string();
                    let (child, folder) = ([&path[..], std::slice::from_ref(&name)].concat(), directory.join(name));
                    match braces(body) {
                        Some(inline) => self.scan(inline, &folder, &child),
                        None if folder.join("mod.rs").exists() => self.read(&folder.join("mod.rs"), &folder, child),
                        None => self.read(&folder.with_extension("rs"), &folder, child),
                    }
                    after
                }
                // `use<..>` lists what an opaque type captures.
                [keyword, after @ ..] if is(keyword, "use") && !after.first().is_some_and(|next| is(next, "<")) => {
                    let end = after.iter().position(|token| is(token, ";")).unwrap_or(after.len());
                    module.add_use(&[], &after[..end]);
                    &after[end..]
                }
                [keyword, TokenTree::Ident(name), ..]
                    if "struct enum fn const static type trait".split(' ').any(|word| is(keyword, word)) =>
                {
                    module.items.insert(name.to_string());
                    &rest[1..]
                }
                [TokenTree::Ident(first), after @ ..] => {
                    let (mut mention, mut after) = (vec![first.to_string()], after);
                    while let [colon, second_colon, TokenTree::Ident(next), more @ ..] = after
                        && is(colon, ":")
                        && is(second_colon, ":")
                    {
                        mention.push(next.to_string());
                        after = more;
                    }
                    module.mentions.push(mention);
                    after
                }
                [TokenTree::Group(group), after @ ..] => {
                    self.scan(group.stream(), directory, path);
                    after
                }
                [_, after @ ..] => after,
            };
        }
    }

    /// The module that defines what `mention` means in the module `from`. A lone name is a local variable, or came
    /// through a `use`, which is a mention itself.
    fn owner(&self, from: &[String], mention: &[String]) -> Option<ModulePath> {
        (mention.len() > 1).then(|| self.follow(from, mention, 0))?
    }

    fn follow(&self, from: &[String], mention: &[String], depth: usize) -> Option<ModulePath> {
        // `use name::name` leads back to itself if the first is another crate.
        if depth > 8 {
            return None;
        }
        let Some((first, rest)) = mention.split_first() else { return Some(from.to_vec()) };
        let (module, child) = (&self.0[from], [from, std::slice::from_ref(first)].concat());
        match first.as_str() {
            "crate" => self.follow(&[], rest, depth),
            "self" => self.follow(from, rest, depth),
            "super" => self.follow(from.split_last()?.1, rest, depth),
            _ if self.0.contains_key(&child) => self.follow(&child, rest, depth).or(Some(child)),
            _ if let Some(bound) = module.bindings.get(first) => self.follow(from, &[bound, rest].concat(), depth + 1),
            _ if module.items.contains(first) => Some(from.to_vec()),
            _ => {
                let globs = module.mentions.iter().filter_map(|glob| glob.strip_suffix(&["*".to_owned()]));
                globs.filter(|glob| glob.first() != Some(first)).find_map(|glob| {
                    let source = self.follow(from, glob, depth + 1).filter(|source| source != from)?;
                    self.follow(&source, mention, depth + 1)
                })
            }
        }
    }

    /// The modules that `use prefix::*` in the module `from` makes it use: that one, and those that it re-exports from.
    fn through_glob(&self, from: &[String], prefix: &[String]) -> Vec<ModulePath> {
        let Some(source) = self.follow(from, prefix, 0) else { return Vec::new() };
        let used = self.0[from].mentions.iter().filter(|mention| self.0[&source].bindings.contains_key(&mention[0]));
        used.filter_map(|mention| self.follow(&source, mention, 0)).chain([source.clone()]).collect()
    }
}

impl Module {
    /// Adds one tree of a `use` declaration, which stands after `prefix`.
    fn add_use(&mut self, prefix: &[String], tree: &[TokenTree]) {
        let (tree, alias) = match tree {
            [] => return,
            [tree @ .., keyword, alias] if is(keyword, "as") => (tree, Some(alias.to_string())),
            _ => (tree, None),
        };
        let mut path = prefix.to_vec();
        for token in tree.iter().filter(|token| !is(token, ":")) {
            if let Some(list) = braces(token) {
                return Vec::from_iter(list).split(|token| is(token, ",")).for_each(|tree| self.add_use(&path, tree));
            }
            path.extend((path.is_empty() || !is(token, "self")).then(|| token.to_string()));
        }
        self.bindings.insert(alias.unwrap_or_else(|| path[path.len() - 1].clone()), path.clone());
        self.mentions.push(path);
    }
}

fn is(token: &TokenTree, text: &str) -> bool {
    matches!(token, TokenTree::Ident(_) | TokenTree::Punct(_)) && token.to_string() == text
}

fn braces(token: &TokenTree) -> Option<TokenStream> {
    match token {
        TokenTree::Group(group) if group.delimiter() == Delimiter::Brace => Some(group.stream()),
        _ => None,
    }
}
