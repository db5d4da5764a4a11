//! One rank's copy of the values that ranks have published. The hub decides their order.

use std::collections::BTreeMap;

#[derive(Default)]
pub(super) struct Published {
    /// Each value, and how many of the rank's own the hub has yet to send back.
    values: BTreeMap<String, (Vec<u8>, usize)>,
}

impl Published {
    pub fn get(&self, key: &str) -> Option<Vec<u8>> {
        self.values.get(key).map(|(value, _)| value.clone())
    }

    pub fn set_own(&mut self, key: &str, value: &[u8]) {
        let (known, under_way) = self.values.entry(key.to_owned()).or_default();
        (*known, *under_way) = (value.to_vec(), *under_way + 1);
    }

    /// Takes a value from the hub, unless one of the rank's own comes after it.
    pub fn hear(&mut self, key: String, value: Vec<u8>, is_own: bool) {
        let (known, under_way) = self.values.entry(key).or_default();
        *under_way = under_way.saturating_sub(is_own.into());
        if *under_way == 0 {
            *known = value;
        }
    }
}
