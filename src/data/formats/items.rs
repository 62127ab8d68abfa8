//! The items of a JSON array as lines, so that an array of any size is read as JSON Lines are.
//!
//! It only finds where the items end. Whether each is JSON is for the parser to say.

/// What may come next, outside an item.
#[derive(Clone, Copy, Default, PartialEq)]
enum Expected {
    /// An array, or an object by itself.
    #[default]
    Document,
    FirstItem,
    Item,
    Comma,
}

#[derive(Default)]
pub(super) struct ItemSplitter {
    expected: Expected,
    is_in_an_item: bool,
    /// Of the brackets within the item.
    depth: usize,
    is_in_text: bool,
    is_escaped: bool,
    items: u64,
    /// Reported once the items before it have been.
    fault: Option<String>,
}

impl ItemSplitter {
    /// An empty block is the end.
    pub fn split(&mut self, mut block: &[u8]) -> Result<Vec<u8>, String> {
        if block.is_empty() && (self.is_in_an_item || self.expected != Expected::Document) {
            self.fail("it is cut short");
        }
        let mut lines = Vec::with_capacity(block.len() + 1);
        while let Some((&byte, rest)) = block.split_first().filter(|_| self.fault.is_none()) {
            if self.is_in_an_item {
                block = self.copy_item(block, &mut lines);
            } else if !self.begins_an_item(byte) {
                block = rest;
            }
        }
        self.fault.clone().filter(|_| lines.is_empty()).map_or(Ok(lines), Err)
    }

    fn fail(&mut self, why: &str) {
        self.fault.get_or_insert_with(|| format!("{why}, after {} whole items", self.items));
    }

    fn begins_an_item(&mut self, byte: u8) -> bool {
        use Expected::{Comma, Document, FirstItem, Item};
        match (self.expected, byte) {
            (_, b' ' | b'\t' | b'\r' | b'\n') => {}
            (Document, b'[') => self.expected = FirstItem,
            (FirstItem | Comma, b']') => self.expected = Document,
            (Comma, b',') => self.expected = Item,
            (Comma, _) => self.fail("a comma or `]` is missing"),
            (FirstItem | Item, b',' | b']' | b'}') => self.fail("an item is missing"),
            (Document, b'{') | (FirstItem | Item, _) => self.is_in_an_item = true,
            (Document, _) => self.fail("it is no JSON array or object"),
        }
        self.is_in_an_item
    }

    /// Gives what is behind the item's end.
    fn copy_item<'b>(&mut self, block: &'b [u8], lines: &mut Vec<u8>) -> &'b [u8] {
        let mut end = None;
        for (at, &byte) in block.iter().enumerate() {
            let mut kept = byte;
            match byte {
                // It stays as wrong as a line break in text is.
                b'\n' | b'\r' if self.is_in_text => kept = 1,
                _ if std::mem::take(&mut self.is_escaped) => {}
                b'"' => self.is_in_text = !self.is_in_text,
                b'\\' => self.is_escaped = self.is_in_text,
                _ if self.is_in_text => {}
                b'\n' | b'\r' => kept = b' ',
                b'{' | b'[' => self.depth += 1,
                b',' | b'}' | b']' if self.depth == 0 => {
                    end = Some(at);
                    break;
                }
                b'}' | b']' => {
                    self.depth -= 1;
                    end = (self.depth == 0).then_some(at + 1);
                }
                _ => {}
            }
            lines.push(kept);
            if end.is_some() {
                break;
            }
        }
        let Some(end) = end else { return &[] };
        lines.push(b'\n');
        (self.is_in_an_item, self.items) = (false, self.items + 1);
        if self.expected != Expected::Document {
            self.expected = Expected::Comma;
        }
        &block[end..]
    }
}
