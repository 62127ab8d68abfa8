use teejoin::prelude::*;

#[derive(Stage)]
enum Mine {
    Only,
}

fn main() {}
