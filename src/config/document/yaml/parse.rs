//! From text to the tree, within limits.

use std::sync::Arc;

use saphyr_parser::{Event, Marker, Parser, ScalarStyle, StrInput};

use super::{Entry, Kind, Node, Source, Span};
use crate::config::Problem;
use crate::extend::{HashMap, HashSet};

const MOST_DEPTH: usize = 64;
/// With aliases written out, counting a node as 32 bytes beside its text.
pub(crate) const MOST_BYTES: usize = 32 << 20;
pub(super) const NODE_BYTES: usize = 32;

struct Builder<'a> {
    events: Parser<'a, StrInput<'a>>,
    source: &'a Arc<Source>,
    /// The byte at which each character begins, unless the text is ASCII.
    offsets: Option<Vec<u32>>,
    /// Each with its size and its height.
    anchors: HashMap<usize, (Node, usize, usize)>,
    size: usize,
    deepest: usize,
}

pub(crate) fn parse(source: &Arc<Source>) -> Result<Node, Problem> {
    let text = &source.text;
    let offsets =
        (!text.is_ascii()).then(|| text.char_indices().map(|(at, _)| at as u32).collect());
    let events = Parser::new_from_str(text);
    let mut builder =
        Builder { events, source, offsets, anchors: HashMap::default(), size: 0, deepest: 0 };
    let mut root = None;
    loop {
        match builder.next()? {
            (Event::StreamEnd, _) => break,
            (Event::StreamStart | Event::DocumentStart(_) | Event::DocumentEnd, _) => {}
            (event, span) => match builder.node(event, span, 0)? {
                node if node.is_null() => {}
                node if root.is_none() => root = Some(node),
                node => {
                    return Err(Problem::new("a file holds one document, and this is a second")
                        .at(&node.span));
                }
            },
        }
    }
    let span = Span { source: Arc::clone(source), range: 0..0 };
    Ok(root.unwrap_or(Node { kind: Kind::Map(Arc::default()), span }))
}

impl<'a> Builder<'a> {
    fn span(&self, start: Marker, end: Marker) -> Span {
        let text = &self.source.text;
        let [start, end] = [start, end].map(|mark| match &self.offsets {
            Some(offsets) => offsets.get(mark.index()).map_or(text.len(), |&at| at as usize),
            None => mark.index().min(text.len()),
        });
        let end = start + text[start..end.max(start)].trim_end().len();
        Span { source: Arc::clone(self.source), range: start..end }
    }

    fn next(&mut self) -> Result<(Event<'a>, Span), Problem> {
        match self.events.next() {
            Some(Ok((event, span))) => Ok((event, self.span(span.start, span.end))),
            Some(Err(error)) => {
                let span = self.span(*error.marker(), *error.marker());
                Err(Problem::new(format_args!("this is not valid YAML: {}", error.info()))
                    .at(&span))
            }
            None => Err(Problem::new("the YAML ends too soon")),
        }
    }

    fn grow(&mut self, bytes: usize, depth: usize, span: &Span) -> Result<(), Problem> {
        self.size += bytes;
        self.deepest = self.deepest.max(depth);
        if depth > MOST_DEPTH {
            Err(Problem::new(format_args!("values are nested over {MOST_DEPTH} deep")).at(span))
        } else if self.size > MOST_BYTES {
            Err(Problem::new("with its aliases written out, the file is over 32 MiB").at(span))
        } else {
            Ok(())
        }
    }

    fn node(&mut self, event: Event<'a>, mut span: Span, depth: usize) -> Result<Node, Problem> {
        let (size_before, deepest_before) = (self.size, std::mem::take(&mut self.deepest));
        self.grow(NODE_BYTES, depth, &span)?;
        if let Event::Scalar(.., Some(tag))
        | Event::SequenceStart(_, Some(tag))
        | Event::MappingStart(_, Some(tag)) = &event
            && !(tag.is_yaml_core_schema() && tag.suffix == "str")
        {
            let problem = Problem::new("a value that begins with `!` is a tag, and there are none");
            return Err(problem.with_help("put the value in quotes").at(&span));
        }
        let (kind, anchor) = match event {
            Event::Scalar(text, style, anchor, tag) => {
                self.grow(text.len(), depth, &span)?;
                if matches!(style, ScalarStyle::SingleQuoted | ScalarStyle::DoubleQuoted) {
                    span.range.end = span.range.start + quoted_length(span.text());
                }
                let is_plain = style == ScalarStyle::Plain && tag.is_none();
                // The parser spells a missing value `~`.
                let is_missing =
                    is_plain && !span.text().starts_with(text.get(..1).unwrap_or_default());
                span.range.end = if is_missing { span.range.start } else { span.range.end };
                (Kind::Scalar { text: text.into(), is_plain, is_filled: false }, anchor)
            }
            Event::SequenceStart(anchor, _) => {
                (Kind::List(self.children(&mut span, depth)?.into()), anchor)
            }
            Event::MappingStart(anchor, _) => {
                (Kind::Map(entries(self.children(&mut span, depth)?)?), anchor)
            }
            Event::Alias(anchor) => {
                let found = self.anchors.get(&anchor).cloned();
                let (node, size, height) = found
                    .ok_or_else(|| Problem::new("this alias is inside its own anchor").at(&span))?;
                self.grow(size, depth + height, &span)?;
                (node.kind, 0)
            }
            _ => return Err(Problem::new("expected a value").at(&span)),
        };
        let node = Node { kind, span };
        if anchor != 0 {
            self.anchors
                .insert(anchor, (node.clone(), self.size - size_before, self.deepest - depth));
        }
        self.deepest = self.deepest.max(deepest_before);
        Ok(node)
    }

    /// Also stretches `span` over them.
    fn children(&mut self, span: &mut Span, depth: usize) -> Result<Vec<Node>, Problem> {
        let (mut children, is_flow) = (Vec::new(), span.text().starts_with(['[', '{']));
        loop {
            match self.next()? {
                (Event::SequenceEnd | Event::MappingEnd, end) => {
                    if is_flow {
                        span.range.end =
                            (end.range.start + 1).min(end.range.end).max(span.range.end);
                    }
                    return Ok(children);
                }
                (event, at) => {
                    let child = self.node(event, at, depth + 1)?;
                    if !child.span.range.is_empty() {
                        span.range.end = span.range.end.max(child.span.range.end);
                    }
                    children.push(child);
                }
            }
        }
    }
}

/// Pairs keys with values. The maps after `<<` give the keys that are not there yet.
fn entries(children: Vec<Node>) -> Result<Arc<[Entry]>, Problem> {
    let (mut entries, mut merged, mut keys) = (Vec::new(), Vec::new(), HashSet::default());
    let mut children = children.into_iter();
    while let (Some(key), Some(value)) = (children.next(), children.next()) {
        match &key.kind {
            Kind::Scalar { text, is_plain: true, .. } if &**text == "<<" => merged.push(value),
            Kind::Scalar { text, .. } if keys.insert(Arc::clone(text)) => {
                entries.push(Entry { key: Arc::clone(text), key_span: key.span, value });
            }
            Kind::Scalar { text, .. } => {
                return Err(Problem::new(format_args!("`{text}` is here twice")).at(&key.span));
            }
            _ => return Err(key.mismatch("a name")),
        }
    }
    for map in merged.iter().flat_map(Node::items) {
        entries.extend(
            map.entries()?.iter().filter(|entry| keys.insert(Arc::clone(&entry.key))).cloned(),
        );
    }
    Ok(entries.into())
}

/// The parser's span of a quoted scalar also covers a comment after it.
fn quoted_length(text: &str) -> usize {
    let (bytes, mut at) = (text.as_bytes(), 1);
    while at < bytes.len() {
        match (bytes[0], &bytes[at..]) {
            (b'"', [b'\\', ..]) | (b'\'', [b'\'', b'\'', ..]) => at += 2,
            (quote, rest) if rest[0] == quote => return at + 1,
            _ => at += 1,
        }
    }
    bytes.len()
}
