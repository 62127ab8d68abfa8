use teejoin::shared::{Counter, CounterOp, Variable};

async fn write() {
    let limit = Variable::new("limit", Counter(1)).open().await.unwrap();
    limit.post(CounterOp::Add(1));
}

fn main() {}
