//! The range of keys in which a scan looks for its next page.
//!
//! etcd spends time on every key of a range, whatever the limit, so pages that each ran to the end of the prefix would
//! take quadratic time. A window is instead about as wide as the last page was, and widens while it holds less.
//! Invariant: the windows leave no gap, however wrong that guess is.

const WIDENING: u128 = 8;

pub(super) struct Window {
    prefix: Vec<u8>,
    end_of_prefix: Vec<u8>,
    start: Vec<u8>,
    /// In the units of [`Window::place_of`].
    width: u128,
}

impl Window {
    /// The first is the whole prefix, which mostly fits one page.
    pub fn over(prefix: Vec<u8>, end_of_prefix: Vec<u8>) -> Self {
        Self { start: prefix.clone(), prefix, end_of_prefix, width: u128::MAX }
    }

    pub fn start(&self) -> &[u8] {
        &self.start
    }

    pub fn end(&self) -> Vec<u8> {
        match self.place_of(&self.start).saturating_add(self.width) {
            u128::MAX => self.end_of_prefix.clone(),
            place => [&self.prefix[..], &place.to_be_bytes()].concat(),
        }
    }

    /// Takes the first and last key of a page that its limit has cut short. Returns whether any keys may be left.
    pub fn advance(&mut self, cut_short: Option<(&[u8], &[u8])>) -> bool {
        (self.start, self.width) = match cut_short {
            Some((first, last)) => {
                let span = self.place_of(last).saturating_sub(self.place_of(first));
                ([last, &[0]].concat(), span.saturating_add(1).saturating_mul(2))
            }
            None => (self.end(), self.width.saturating_mul(WIDENING)),
        };
        self.start != self.end_of_prefix
    }

    /// The first bytes after the prefix, as a number.
    fn place_of(&self, key: &[u8]) -> u128 {
        let mut place = [0; size_of::<u128>()];
        place.iter_mut().zip(key.iter().skip(self.prefix.len())).for_each(|(to, byte)| *to = *byte);
        u128::from_be_bytes(place)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    /// Returns how many requests it took, and how many keys their ranges held.
    fn scan(keys: &BTreeSet<Vec<u8>>, limit: usize) -> (usize, usize) {
        let (mut window, mut found) = (Window::over(b"live/".into(), b"live0".into()), Vec::new());
        let (mut requests, mut walked) = (0, 0);
        loop {
            let range: Vec<_> = keys.range(window.start().to_vec()..window.end()).collect();
            (requests, walked) = (requests + 1, walked + range.len());
            found.extend(range.iter().take(limit).copied());
            if !window.advance((range.len() > limit).then(|| (&range[0][..], &range[limit - 1][..]))) {
                assert!(found.into_iter().eq(keys));
                return (requests, walked);
            }
        }
    }

    #[test]
    fn every_key_is_read_once() {
        let mut random = StdRng::seed_from_u64(1);
        for limit in 1..40 {
            let mut key = || {
                let length = random.random_range(0..22);
                let rest: Vec<_> =
                    (0..length).map(|_| [0, 0, 1, b'a', 255, 255][random.random_range(0..6)]).collect();
                [b"live/", &rest[..]].concat()
            };
            scan(&(0..200).map(|_| key()).collect(), limit);
        }
    }

    #[test]
    fn the_work_for_each_key_does_not_grow_with_the_fleet() {
        let mut random = StdRng::seed_from_u64(1);
        for pages in [10, 100, 1000] {
            let mut key =
                |kind| format!("live/{kind}/{}", uuid::Uuid::from_u128(random.random())).into_bytes();
            let keys = ["member", "node", "node", "port"]
                .into_iter()
                .cycle()
                .take(pages * 50)
                .map(&mut key)
                .collect();
            let (requests, walked) = scan(&keys, 50);
            assert!(requests <= 3 * pages + 60 && walked <= 8 * keys.len(), "{pages}: {requests}, {walked}");
        }
    }
}
