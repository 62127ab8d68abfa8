//! File, encrypt, compress, decompress, decrypt, file.

use super::*;

const KEY: [u8; 32] = [7; 32];

async fn assert_round_trip(p: Pipeline, original: &Path) {
    let dir = Scratch::new();
    let packed = p.read_bytes(original).encrypt(&KEY).gzip();
    packed.gunzip().decrypt(&KEY).write_bytes(dir.path("copy"));
    p.run().await.unwrap();
    assert!(fs::read(dir.path("copy")).unwrap() == fs::read(original).unwrap(), "{original:?}");
}

fn random_bytes(length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(length as u64).fill(&mut bytes);
    bytes
}

on_two_workers! {
    async fn generated_files_come_back_the_same() {
        let dir = Scratch::new();
        let lengths = [0, 1, BLOCK - 1, BLOCK, BLOCK + 1, 5 * BLOCK + 7];
        for (length, p) in lengths.into_iter().zip(pipelines()) {
            assert_round_trip(p, &dir.file("original", random_bytes(length))).await;
        }
        let p = Pipeline::new().capacity(1);
        assert_round_trip(p, &dir.file("original", vec![0; 3 * BLOCK])).await;
    }

    async fn a_file_that_turns_out_to_be_cut_short_replaces_nothing() {
        let (dir, p) = (Scratch::new(), Pipeline::new());
        let sealed = p.iter([random_bytes(2 * BLOCK + 1)]).encrypt(&KEY).collect::<Vec<_>>();
        p.run().await.unwrap();
        let sealed = sealed.get().unwrap().concat();
        let (cut, out) = (dir.file("cut", &sealed[..sealed.len() - 1]), dir.file("out", "old"));

        let p = Pipeline::new();
        p.read_bytes(cut).decrypt(&KEY).write_bytes(&out);
        assert_eq!(p.run().await.unwrap_err().stage(), Some("decrypt#1"));
        assert_eq!((dir.names().len(), text_of(&out).as_str()), (2, "old"));
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs TEEJOIN_DATA"]
async fn real_data_files_come_back_the_same() {
    let data = PathBuf::from(std::env::var_os("TEEJOIN_DATA").expect("TEEJOIN_DATA is not set"));
    let p = Pipeline::new();
    let files = p.read_dir(Directory::new(&data).recursive()).collect::<Vec<_>>();
    p.run().await.unwrap();
    let files = files.get().unwrap();
    assert!(files.contains(&data.join("access-log/access.log")));
    for file in files {
        assert_round_trip(Pipeline::new(), &file).await;
    }
}
