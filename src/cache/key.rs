//! Cache keys: a hash of everything that decides a result.

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Key(pub(super) blake3::Hash);

#[derive(Clone)]
pub struct KeyBuilder(blake3::Hasher);

impl KeyBuilder {
    /// Keys for different purposes never collide.
    pub fn new(purpose: &str) -> Self {
        let mut builder = Self(blake3::Hasher::new());
        builder.bytes(purpose.as_bytes());
        builder
    }

    /// The length goes first, so that "ab" and then "c" differs from "a" and then "bc".
    pub fn bytes(&mut self, bytes: &[u8]) {
        self.0.update(&(bytes.len() as u64).to_le_bytes());
        self.0.update(bytes);
    }

    /// Adds `value` under a `name`, which keeps values of different kinds apart.
    pub fn field(&mut self, name: &str, value: &[u8]) {
        self.bytes(name.as_bytes());
        self.bytes(value);
    }

    /// Adds all that `other` stands for.
    pub fn key(&mut self, other: Key) {
        self.field("key", other.0.as_bytes());
    }

    pub fn finish(&self) -> Key {
        Key(self.0.finalize())
    }
}
