//! Finds the conditions in a source file, and routes each through a switch.
//!
//! A condition is a comparison, a test of range or alignment, or whatever an `if`, a match guard,
//! `&&`, `||`, `then`, `require` or `assert!` decides by. A statement such as `check(range)?;`
//! counts as one too, which says whether it runs. Loop tests and constants are left alone.

use std::collections::HashMap;
use std::ops::Range;
use syn::punctuated::Punctuated;
use syn::spanned::Spanned;
use syn::visit::{self, Visit};
use syn::{BinOp, Expr, Stmt, Token};

/// A function whose name has one of these only checks, so a call of it can be left out.
const CHECKERS: [&str; 3] = ["check", "require", "admit"];

#[derive(Default)]
struct Finder {
    function: String,
    /// Each site's bytes, whether it is a statement, and its function.
    sites: Vec<(Range<usize>, bool, String)>,
}

/// Returns `source` with its switches. Appends the name of each to `names`, whose index it has.
/// Where a function has the same text again, its name gets one more `'` each time.
pub fn instrument(source: &str, names: &mut Vec<String>) -> syn::Result<String> {
    let mut finder = Finder::default();
    finder.visit_file(&syn::parse_file(source)?);
    finder.sites.sort_by_key(|(range, ..)| (range.start, usize::MAX - range.end));
    finder.sites.dedup();

    let (mut insertions, mut counts) = (Vec::new(), HashMap::new());
    for (range, is_statement, function) in finder.sites {
        let call = format!("halite_switch::condition({}, ", names.len());
        let (before, after) = if is_statement { (format!("if {call}true) {{ "), " }") } else { (call, ")") };
        insertions.extend([(range.start, before), (range.end, after.into())]);
        let text = Vec::from_iter(source[range].split_whitespace()).join(" ");
        let repeats = counts.entry((function.clone(), text.clone())).and_modify(|count| *count += 1).or_insert(0);
        names.push(format!("{function}{}: {text}", "'".repeat(*repeats)));
    }
    insertions.sort_by_key(|&(at, _)| at);
    let mut instrumented = source.to_owned();
    insertions.iter().rev().for_each(|(at, text)| instrumented.insert_str(*at, text));
    Ok(instrumented)
}

impl Finder {
    /// Notes an expression that is known to be a `bool`. The parts of a compound one stand for it.
    fn condition(&mut self, expression: &Expr) {
        match expression {
            Expr::Paren(inner) => self.condition(&inner.expr),
            Expr::Unary(inner) if matches!(inner.op, syn::UnOp::Not(_)) => self.condition(&inner.expr),
            Expr::Binary(binary) if matches!(binary.op, BinOp::And(_) | BinOp::Or(_)) => {}
            Expr::Let(_) | Expr::Lit(_) => {}
            _ => self.sites.push((expression.span().byte_range(), false, self.function.clone())),
        }
    }

    fn function(&mut self, signature: &syn::Signature, body: &syn::Block) {
        if signature.constness.is_none() {
            let outer = std::mem::replace(&mut self.function, signature.ident.to_string());
            self.visit_block(body);
            self.function = outer;
        }
    }
}

/// The name of the function or method that `expression` calls.
fn callee(expression: &Expr) -> Option<String> {
    match expression {
        Expr::MethodCall(call) => Some(call.method.to_string()),
        Expr::Call(call) => call.func.span().source_text(),
        _ => None,
    }
}

impl Visit<'_> for Finder {
    fn visit_expr(&mut self, expression: &Expr) {
        use BinOp::*;
        match (expression, callee(expression).as_deref()) {
            (Expr::Const(_) | Expr::Repeat(_), _) => return,
            (Expr::While(inner), _) => return self.visit_block(&inner.body),
            (Expr::If(inner), _) => self.condition(&inner.cond),
            (Expr::Match(inner), _) => {
                inner.arms.iter().flat_map(|arm| &arm.guard).for_each(|(_, guard)| self.condition(guard));
            }
            (Expr::Binary(binary), _) => match binary.op {
                And(_) | Or(_) => [&binary.left, &binary.right].into_iter().for_each(|side| self.condition(side)),
                Eq(_) | Ne(_) | Lt(_) | Le(_) | Gt(_) | Ge(_) => self.condition(expression),
                _ => {}
            },
            (Expr::MethodCall(call), Some("then" | "then_some")) => self.condition(&call.receiver),
            (Expr::MethodCall(_), Some("contains" | "is_multiple_of")) => self.condition(expression),
            (Expr::Call(call), Some("require")) => self.condition(&call.args[0]),
            _ => {}
        }
        visit::visit_expr(self, expression);
    }

    fn visit_stmt(&mut self, statement: &Stmt) {
        if let Stmt::Expr(Expr::Try(call), Some(_)) = statement
            && callee(&call.expr).is_some_and(|name| CHECKERS.iter().any(|checker| name.contains(checker)))
        {
            self.sites.push((statement.span().byte_range(), true, self.function.clone()));
        }
        visit::visit_stmt(self, statement);
    }

    fn visit_macro(&mut self, call: &syn::Macro) {
        if call.path.is_ident("assert")
            && let Ok(arguments) = call.parse_body_with(Punctuated::<Expr, Token![,]>::parse_terminated)
        {
            self.condition(&arguments[0]);
            self.visit_expr(&arguments[0]);
        }
    }

    fn visit_item(&mut self, item: &syn::Item) {
        if matches!(item, syn::Item::Fn(_) | syn::Item::Impl(_) | syn::Item::Trait(_)) {
            visit::visit_item(self, item);
        }
    }

    fn visit_item_fn(&mut self, item: &syn::ItemFn) {
        self.function(&item.sig, &item.block);
    }

    fn visit_impl_item(&mut self, item: &syn::ImplItem) {
        if let syn::ImplItem::Fn(method) = item {
            self.function(&method.sig, &method.block);
        }
    }

    fn visit_trait_item_fn(&mut self, item: &syn::TraitItemFn) {
        item.default.iter().for_each(|body| self.function(&item.sig, body));
    }
}
