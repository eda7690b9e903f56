//! Reads values one after another, and never past the end.

use super::{Result, c_string, malformed};
use object::Pod;

/// A little-endian cursor whose errors name the structure being read.
#[derive(Clone, Copy)]
pub struct Cursor<'a> {
    pub rest: &'a [u8],
    pub what: &'static str,
}

impl<'a> Cursor<'a> {
    pub fn new(bytes: &'a [u8], what: &'static str) -> Self {
        Self { rest: bytes, what }
    }

    pub fn take(&mut self, length: u64) -> Result<&'a [u8]> {
        if length > self.rest.len() as u64 {
            malformed!("{} is cut short", self.what);
        }
        let (taken, rest) = self.rest.split_at(length as usize);
        self.rest = rest;
        Ok(taken)
    }

    pub fn read<T: Pod>(&mut self) -> Result<&'a T> {
        let Ok((value, rest)) = object::from_bytes(self.rest) else {
            malformed!("{} is cut short", self.what);
        };
        self.rest = rest;
        Ok(value)
    }

    /// Takes a string and its NUL, and returns the string. It takes nothing if there is no NUL.
    pub fn c_string(&mut self) -> Option<&'a [u8]> {
        let text = c_string(self.rest)?;
        self.rest = &self.rest[text.len() + 1..];
        Some(text)
    }

    pub fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        self.read().copied()
    }

    pub fn u16(&mut self) -> Result<u16> {
        self.array().map(u16::from_le_bytes)
    }

    pub fn u32(&mut self) -> Result<u32> {
        self.array().map(u32::from_le_bytes)
    }

    pub fn u64(&mut self) -> Result<u64> {
        self.array().map(u64::from_le_bytes)
    }
}
