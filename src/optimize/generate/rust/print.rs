//! Laying out a file of Rust. All of it is parsed first, so nothing malformed is written.

use std::collections::BTreeSet;

use syn::visit_mut::{self, VisitMut};

use crate::config::Problem;

/// What generated code may name, by where it is from.
const IMPORTS: &[(&str, &[&str])] = &[
    ("std::sync", &["LazyLock"]),
    ("teejoin::config", &["Error"]),
    ("teejoin::config::compiled::ops", &["Arithmetic", "Comparison", "Function"]),
    ("teejoin::config::compiled", &["Frame", "Name", "Stages", "ops"]),
    ("teejoin::record", &["Names", "Text", "Value"]),
    ("teejoin::stages", &["Merge"]),
    ("crate", &["scripts"]),
];

#[derive(Default)]
pub(super) struct SourceFile {
    items: Vec<String>,
    /// The first word of each path.
    named: BTreeSet<String>,
}

impl SourceFile {
    pub fn is_empty(&self) -> bool {
        self.items.is_empty()
    }

    /// `quoted` is text from the pipeline file, to be shown below `doc`.
    pub fn add(&mut self, doc: &str, quoted: &str, item: &str) -> Result<(), Problem> {
        let mut syntax = syn::parse_file(item).map_err(|error| {
            Problem::new(format_args!("teejoin has generated malformed Rust ({error}): {item}"))
        })?;
        self.visit_file_mut(&mut syntax);
        let mut lines = vec![doc.to_owned()];
        if !quoted.is_empty() {
            let fence =
                "`".repeat(quoted.split(|c| c != '`').map(str::len).max().unwrap_or(0).max(2) + 1);
            lines.extend([String::new(), format!("{fence}rhai")]);
            lines.extend(quoted.lines().map(str::to_owned).chain([fence]));
        }
        let comment =
            |line: &String| format!("/// {}", harmless(line)).trim_end().to_owned() + "\n";
        let comments: String = lines.iter().map(comment).collect();
        self.items.push(format!("{comments}{}", prettyplease::unparse(&syntax)));
        Ok(())
    }

    pub fn print(&self, doc: &str) -> String {
        let import = |(from, names): &(&str, &[&str])| {
            let names: Vec<_> =
                names.iter().copied().filter(|it| self.named.contains(*it)).collect();
            match names[..] {
                [] => String::new(),
                [name] => format!("use {from}::{name};\n"),
                _ => format!("use {from}::{{{}}};\n", names.join(", ")),
            }
        };
        let head: String =
            doc.lines().map(|line| format!("//! {line}").trim_end().to_owned() + "\n").collect();
        let parts =
            [head, IMPORTS.iter().map(import).collect()].into_iter().chain(self.items.clone());
        parts.filter(|part| !part.is_empty()).collect::<Vec<_>>().join("\n")
    }
}

/// With nothing that could end a comment's line or turn its direction.
pub(super) fn harmless(text: &str) -> String {
    let shown = |c: char| match c {
        '\t' => "    ".to_owned(),
        '"' | '\'' | '\\' => c.to_string(),
        _ => c.escape_debug().to_string(),
    };
    text.chars().map(shown).collect()
}

impl VisitMut for SourceFile {
    /// The printer puts back the parentheses that are needed.
    fn visit_expr_mut(&mut self, expr: &mut syn::Expr) {
        while let syn::Expr::Paren(outer) = expr {
            *expr = std::mem::replace(&mut outer.expr, syn::Expr::PLACEHOLDER);
        }
        visit_mut::visit_expr_mut(self, expr);
    }

    fn visit_path_mut(&mut self, path: &mut syn::Path) {
        self.named.extend(path.segments.first().map(|first| first.ident.to_string()));
        visit_mut::visit_path_mut(self, path);
    }

    fn visit_item_fn_mut(&mut self, item: &mut syn::ItemFn) {
        self.named.remove("r");
        visit_mut::visit_item_fn_mut(self, item);
        if let Some(syn::FnArg::Typed(argument)) = item.sig.inputs.first_mut()
            && let syn::Pat::Ident(pattern) = &mut *argument.pat
            && pattern.ident == "r"
            && !self.named.contains("r")
        {
            pattern.ident = syn::Ident::new("_r", pattern.ident.span());
        }
    }
}
