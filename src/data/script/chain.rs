//! Rhai's tree of an expression such as `r.a["b"].c()`, as a flat list.

use rhai::{ASTFlags, Expr as Syntax, Position};

/// One link of a chain such as `r.a["b"].c()`.
pub(super) enum Link<'a> {
    Name(&'a str),
    Index(&'a Syntax),
    Method(&'a str, &'a [Syntax], Position),
    /// `?.` or `?[` comes before the next link.
    Optional,
}

/// The start of a chain and its links. Any other expression is a chain with no links.
pub(super) fn chain(syntax: &Syntax) -> (&Syntax, Vec<Link<'_>>) {
    let (Syntax::Dot(pair, ..) | Syntax::Index(pair, ..)) = syntax else {
        return (syntax, Vec::new());
    };
    let (mut links, mut next) = (Vec::new(), Some(syntax));
    // The tree leans right: each node's left side belongs to its parent's operator.
    while let Some(node @ (Syntax::Dot(pair, flags, _) | Syntax::Index(pair, flags, _))) = next {
        let link;
        (link, next) = match &pair.rhs {
            Syntax::Dot(rest, ..) | Syntax::Index(rest, ..) if !flags.contains(ASTFlags::BREAK) => {
                (&rest.lhs, Some(&pair.rhs))
            }
            last => (last, None),
        };
        links.extend(flags.contains(ASTFlags::NEGATED).then_some(Link::Optional));
        links.push(match (node, link) {
            (Syntax::Dot(..), Syntax::Property(property, _)) => Link::Name(&property.2),
            (Syntax::Dot(..), Syntax::MethodCall(call, at)) => {
                Link::Method(&call.name, &call.args, *at)
            }
            (_, Syntax::StringConstant(name, _)) => Link::Name(name),
            (_, index) => Link::Index(index),
        });
    }
    (&pair.lhs, links)
}
