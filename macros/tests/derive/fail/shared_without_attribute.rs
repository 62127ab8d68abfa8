use teejoin::prelude::*;
use teejoin::shared::{Counter, Shared};

#[derive(Stage)]
struct Show {
    seen: Shared<Counter>,
}

fn main() {}
