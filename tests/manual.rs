//! The whole pipeline files in the manual are valid. Its Rust is tested as doctests.

use teejoin::config::{PipelineFile, Registry};
use teejoin::optimize::Plan;

#[tokio::test]
async fn every_whole_file_in_the_manual_passes_a_check() {
    let mut checked = 0;
    for page in std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/docs")).unwrap().flatten() {
        let (name, path) = (page.file_name().into_string().unwrap(), page.path());
        let text =
            if name.ends_with(".md") { std::fs::read_to_string(path).unwrap() } else { continue };
        let blocks = text.split("```yaml\n").skip(1).filter_map(|rest| rest.split("```").next());
        for block in blocks.filter(|block| block.lines().any(|line| line == "version: 1")) {
            let file = PipelineFile::parse(&name, block).unwrap();
            Plan::from_file(&Registry::new(), &file).await.unwrap();
            checked += 1;
        }
    }
    assert!(checked >= 7, "only {checked} were found");
}
