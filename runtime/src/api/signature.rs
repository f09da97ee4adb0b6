//! Checks of bindings, and of calls by name, against a module's interface.
//!
//! The interface is the module's claim, so these catch the host's mistakes and confine nothing.

use super::module::Module;
use super::values::{Params, Results};
use crate::error::{Error, Result};

impl Module {
    /// The C declaration of the export `name`, if the module was built with bindings for it.
    pub fn declaration(&self, name: &str) -> Option<&str> {
        self.signature(name).map(|(_, declaration)| declaration)
    }

    /// The name and digest of each set of bindings that the module was built for.
    pub fn bindings(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.interface.digests.iter().map(|(name, digest)| (&**name, &**digest))
    }

    /// Checks that the module was built for the bindings with this `name` and `digest`.
    pub fn check_bindings(&self, name: &str, digest: &str) -> Result<()> {
        let problem = match self.bindings().find(|&(own, _)| own == name) {
            Some((_, own)) if own == digest => return Ok(()),
            Some(_) => "was built from other declarations than",
            None => "was not built for",
        };
        Err(Error::Interface(format!(
            "the module {problem} the bindings {name:?}; make both with one run of `halite bind`"
        )))
    }

    /// Checks a call of `name` that takes `params` and expects `results`, each in the letters of a signature.
    pub fn check_signature(&self, name: &str, params: &[u8], results: &[u8]) -> Result<()> {
        let Some((signature, declaration)) = self.signature(name) else { return Ok(()) };
        // A function that passes a struct by value has no signature.
        let Some((own_params, own_results)) = signature.split_once(':') else { return Ok(()) };
        let (fixed, is_variadic) = own_params.strip_suffix('.').map_or((own_params, false), |fixed| (fixed, true));
        let (first, rest) = params.split_at(params.len().min(fixed.len()));
        let is_rest_right = rest.is_empty() || (is_variadic && !rest.contains(&b'f'));
        if agree(fixed, first, true) && is_rest_right && (results.is_empty() || agree(own_results, results, false)) {
            return Ok(());
        }
        let list = |letters: &[u8]| Vec::from_iter(letters.iter().map(|&letter| describe(letter))).join(", ");
        let (declaration, params, results) = (declaration.escape_debug(), list(params), list(results));
        Err(Error::Interface(format!("the module has `{declaration}`, but it is called as ({params}) -> ({results})")))
    }

    pub(super) fn check_types<P: Params, R: Results>(&self, name: &str) -> Result<()> {
        P::LETTERS.zip(R::LETTERS).map_or(Ok(()), |(params, results)| self.check_signature(name, params, results))
    }

    fn signature(&self, name: &str) -> Option<(&str, &str)> {
        self.0.interface.functions.get(name)?.split_once(' ')
    }
}

/// C passes an argument that is narrower than `int` as an `int`, but leaves the rest of such a result undefined.
fn agree(declared: &str, used: &[u8], are_promoted: bool) -> bool {
    let promote = |letter| if are_promoted && matches!(letter, b'b' | b'h') { b'i' } else { letter };
    let is_same = |(declared, &used)| match used {
        b'*' => matches!(declared, b'i' | b'l'),
        _ => promote(declared) == promote(used),
    };
    declared.len() == used.len() && declared.bytes().zip(used).all(is_same)
}

fn describe(letter: u8) -> &'static str {
    match letter {
        b'b' => "8 bits",
        b'h' => "16 bits",
        b'i' => "32 bits",
        b'f' => "f32",
        b'd' => "f64",
        b'*' => "handle",
        _ => "64 bits",
    }
}
