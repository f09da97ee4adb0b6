//! A guest's absolute paths, as text. `std::path` takes longer to compare two than the kernel does to look one up.

/// An absolute path with no empty or `.` component. Each component follows a slash, so the root has no bytes.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct GuestPath(Vec<u8>);

impl GuestPath {
    /// Where `path` leads from the root.
    pub fn new(path: &[u8]) -> Self {
        Self::default().join(path)
    }

    /// Where `path` leads from here.
    pub fn join(&self, path: &[u8]) -> Self {
        let start = if path.starts_with(b"/") { &[] } else { &self.0[..] };
        let mut joined = Vec::with_capacity(start.len() + 1 + path.len());
        joined.extend_from_slice(start);
        for component in components(path) {
            joined.push(b'/');
            joined.extend_from_slice(component);
        }
        Self(joined)
    }

    /// The path before the first `..`, and the relative path after it, if there is one.
    pub fn split_at_parent(&self) -> Option<(Self, &[u8])> {
        let is_parent = |at: &usize| matches!(self.0[*at..], [b'/', b'.', b'.'] | [b'/', b'.', b'.', b'/', ..]);
        let at = (0..self.0.len()).find(is_parent)?;
        Some((Self(self.0[..at].into()), self.0.get(at + 4..).unwrap_or_default()))
    }

    /// The path without its last component.
    pub fn parent(mut self) -> Self {
        self.0.truncate(self.0.iter().rposition(|&byte| byte == b'/').unwrap_or(0));
        self
    }

    /// The path with each `..` taken to undo the component before it.
    pub fn normal(self) -> Self {
        if !components(&self.0).any(|component| component == b"..") {
            return self;
        }
        components(&self.0).fold(Self::default(), |mut path, component| {
            if component == b".." {
                return path.parent();
            }
            path.0.push(b'/');
            path.0.extend_from_slice(component);
            path
        })
    }

    /// The relative path from `directory`, if this starts with it. It is empty if they are the same.
    pub fn below(&self, directory: &Self) -> Option<&[u8]> {
        match self.0.strip_prefix(&directory.0[..])? {
            [] => Some(&[]),
            rest => rest.strip_prefix(b"/"),
        }
    }

    pub fn components(&self) -> impl Iterator<Item = &[u8]> {
        components(&self.0)
    }

    pub fn as_bytes(&self) -> &[u8] {
        if self.0.is_empty() { b"/" } else { &self.0 }
    }
}

fn components(path: &[u8]) -> impl Iterator<Item = &[u8]> {
    path.split(|&byte| byte == b'/').filter(|component| !matches!(component, [] | [b'.']))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_are_compared_by_whole_components() {
        let path = |text: &str| GuestPath::new(text.as_bytes());
        assert_eq!(path("/a").join(b".//b/./../c/").as_bytes(), b"/a/b/../c");
        assert_eq!(path("/a").join(b"//b").as_bytes(), b"/b");
        assert_eq!(path("/a/b/../../../..c").normal().as_bytes(), b"/..c");
        assert_eq!(path("/a/..").normal().as_bytes(), b"/");
        let split = |text| path(text).split_at_parent().map(|(before, after)| [before.as_bytes(), after].join(&b'|'));
        assert_eq!(["/a/../b/..", "/..", "/a/..b"].map(split), [Some(b"/a|b/..".into()), Some(b"/|".into()), None]);
        let file = path("/ab/c");
        let below = ["/", "/ab", "/ab/c", "/a", "/ab/c/d"].map(|directory| file.below(&path(directory)));
        assert_eq!(below, [Some(&b"ab/c"[..]), Some(b"c"), Some(b""), None, None]);
    }
}
