use teejoin::prelude::*;

#[derive(Stage)]
struct Mine<'a> {
    name: &'a str,
}

fn main() {}
