//! Saying why a model has failed, in the words of a pipeline.

/// What a panic says, and what that means in a model.
const CAUSES: [(&str, &str); 4] = [
    (
        "self.threads.len() < self.max()",
        "the model needs more threads than loom has. Beside the test it can run four tasks or \
         threads at once, and a fused run that may split counts as two. Use fewer stages, or \
         `Fusion::Always`",
    ),
    (
        "no reactor running",
        "a model has no tokio runtime, so it cannot use timers, I/O or `tokio::spawn`. Test that \
         under `simulate`",
    ),
    (
        "maximum number of branches",
        "the model does not end, or is too long for loom. Give it a few items, and no endless source",
    ),
    ("deadlock; threads", "the model hangs: every task and thread waits"),
];

pub(super) struct Failure(pub String);

impl Failure {
    /// `stages` are the unfinished ones. Each line of `trace` begins with a line break.
    pub fn new(panic: &str, stages: &[String], trace: &str) -> Self {
        let mut text = match CAUSES.iter().find(|(sign, _)| panic.contains(sign)) {
            Some((sign, cause)) if sign.starts_with("deadlock") => {
                stages.iter().fold((*cause).to_owned(), |text, stage| text + "\n  " + stage)
            }
            Some((_, cause)) => return Self(format!("{cause}\n({panic})")),
            None => panic.to_owned(),
        };
        if !trace.is_empty() {
            text = format!("{text}\nThe steps of this execution began in this order:{trace}");
        }
        Self(text)
    }
}
