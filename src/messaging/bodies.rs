//! Memory for the bodies of messages that are sent together.
//!
//! The store's thread frees them, while the sender makes the next ones. With an allocation each, the
//! two would contend in the allocator, so small bodies share blocks.

use bytes::{Bytes, BytesMut};

const LARGEST_SHARED: usize = 2 << 10;
const LARGEST_BLOCK: usize = 32 << 10;

#[derive(Default)]
pub(super) struct Bodies {
    block: BytesMut,
    /// Bytes so far, up to a block's worth. Blocks grow with it, so a lone message costs no more.
    seen: usize,
}

impl Bodies {
    pub fn keep(&mut self, body: Vec<u8>) -> Bytes {
        let is_first = self.seen == 0;
        self.seen = (self.seen + body.len()).min(LARGEST_BLOCK);
        if is_first || body.len() > LARGEST_SHARED {
            return body.into();
        }
        if self.block.capacity() < body.len() {
            self.block = BytesMut::with_capacity((self.seen * 4).min(LARGEST_BLOCK));
        }
        self.block.extend_from_slice(&body);
        self.block.split().freeze()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bodies_of_any_size_keep_their_bytes() {
        let (mut random, mut bodies) = (fastrand::Rng::with_seed(1), Bodies::default());
        let sizes = [0, 1, 100, LARGEST_SHARED, LARGEST_SHARED + 1, LARGEST_BLOCK + 1];
        let sent: Vec<_> = (0..=255).map(|n| vec![n; sizes[random.usize(..sizes.len())]]).collect();
        let kept: Vec<_> = sent.iter().map(|body| bodies.keep(body.clone())).collect();
        assert_eq!(kept, sent);
    }
}
