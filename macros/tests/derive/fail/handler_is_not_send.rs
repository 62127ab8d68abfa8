use teejoin::prelude::*;

#[derive(Stage, Default)]
struct Mine {
    #[input(on_item)]
    input: Input<u8>,
}

#[allow(dead_code)]
impl Mine {
    async fn on_item(&mut self, n: u8) -> StageResult {
        let shared = std::rc::Rc::new(n);
        std::future::ready(()).await;
        drop(shared);
        Ok(())
    }
}

fn main() {
    let _ = Pipeline::new().add("stage", Mine::default());
}
