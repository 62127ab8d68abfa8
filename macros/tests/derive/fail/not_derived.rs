use teejoin::prelude::*;

#[derive(Default)]
struct Mine {
    _count: u8,
}

fn main() {
    let _ = Pipeline::new().add("stage", Mine::default());
}
