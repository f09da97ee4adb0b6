//! Which definitions a shared library keeps for its own use, though a program defines the same names.

use crate::options::version_script::VersionScript;

/// GNU ld's `-Bsymbolic` and its dynamic lists.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Binding {
    /// The definitions that the library keeps.
    pub symbolic: Symbolic,
    /// The exceptions, as its `global` names.
    pub replaceable: VersionScript,
    /// There is a dynamic list, so the library keeps all that is not an exception.
    pub has_dynamic_list: bool,
    /// Every variable is an exception.
    pub lists_variables: bool,
}

/// The kinds of definition that a library keeps for its own use.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Symbolic {
    /// None.
    #[default]
    Nothing,
    /// All but variables.
    Functions,
    /// All.
    Everything,
}

impl Binding {
    /// Whether the library's own references to a symbol always mean its own definition.
    pub(crate) fn keeps(&self, name: &[u8], is_variable: bool) -> bool {
        let by_kind = match self.symbolic {
            Symbolic::Nothing => false,
            Symbolic::Functions => !is_variable,
            Symbolic::Everything => true,
        };
        let is_exception = || (is_variable && self.lists_variables) || self.replaceable.shows(name);
        (by_kind || self.has_dynamic_list) && !is_exception()
    }
}
