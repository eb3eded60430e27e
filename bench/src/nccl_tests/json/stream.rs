//! Reading JSON piece by piece, so that memory stays bounded and a cut file keeps what it has.

use std::fmt;
use std::io::{self, Read};
use std::marker::PhantomData;

use serde::de::{self, Deserialize, DeserializeSeed, Deserializer, SeqAccess, Visitor};

/// Refuses what serde_json would buffer without limit: one endless token, or endless nesting.
pub(super) struct Bounded<R> {
    input: R,
    token_bytes: usize,
    depth: usize,
    in_string: bool,
    escaped: bool,
}

impl<R> Bounded<R> {
    /// Linux allows a variable 128 KiB, and an escape takes up to six bytes.
    const LONGEST_TOKEN: usize = 1 << 20;
    const DEEPEST: usize = 64;

    pub fn new(input: R) -> Self {
        Bounded {
            input,
            token_bytes: 0,
            depth: 0,
            in_string: false,
            escaped: false,
        }
    }

    fn pass(&mut self, byte: u8) {
        self.token_bytes += 1;
        match byte {
            _ if self.escaped => self.escaped = false,
            b'"' => self.in_string = !self.in_string,
            _ if self.in_string => self.escaped = byte == b'\\',
            b'[' | b'{' => self.depth += 1,
            b']' | b'}' => self.depth = self.depth.saturating_sub(1),
            b',' | b':' | b' ' | b'\t' | b'\r' | b'\n' => self.token_bytes = 0,
            _ => {}
        }
    }
}

impl<R: Read> Read for Bounded<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.input.read(buffer)?;
        for byte in &buffer[..length] {
            self.pass(*byte);
            if self.token_bytes > Self::LONGEST_TOKEN {
                return Err(io::Error::other("a value is longer than 1 MiB"));
            }
            if self.depth > Self::DEEPEST {
                return Err(io::Error::other("values are nested more than 64 deep"));
            }
        }
        Ok(length)
    }
}

/// A list whose items are handed over one at a time. Null counts as empty.
pub(super) struct Each<T, F>(F, PhantomData<T>);

pub(super) fn each<T, F: FnMut(T) -> anyhow::Result<()>>(take: F) -> Each<T, F> {
    Each(take, PhantomData)
}

impl<'de, T: Deserialize<'de>, F: FnMut(T) -> anyhow::Result<()>> DeserializeSeed<'de>
    for Each<T, F>
{
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, input: D) -> Result<(), D::Error> {
        input.deserialize_any(self)
    }
}

impl<'de, T: Deserialize<'de>, F: FnMut(T) -> anyhow::Result<()>> Visitor<'de> for Each<T, F> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a list")
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<(), A::Error> {
        while let Some(item) = items.next_element()? {
            self.0(item).map_err(de::Error::custom)?;
        }
        Ok(())
    }
}

/// A string that need not be UTF-8: nccl-tests copies the environment byte for byte.
#[derive(Default)]
pub(super) struct Text(pub String);

impl<'de> Deserialize<'de> for Text {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Text, D::Error> {
        struct Bytes;
        impl Visitor<'_> for Bytes {
            type Value = Text;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("a string")
            }

            fn visit_bytes<E>(self, bytes: &[u8]) -> Result<Text, E> {
                Ok(Text(String::from_utf8_lossy(bytes).into_owned()))
            }
        }
        input.deserialize_bytes(Bytes)
    }
}

/// A number or a boolean, bare or in a string as nccl-tests writes NaN, the root and booleans.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Scalar {
    Number(f64),
    Flag(bool),
    #[default]
    Other,
}

impl Scalar {
    pub fn number(self) -> Option<f64> {
        match self {
            Scalar::Number(number) => Some(number),
            _ => None,
        }
    }
}

impl<'de> Deserialize<'de> for Scalar {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Scalar, D::Error> {
        input.deserialize_any(Scalar::Other)
    }
}

impl Visitor<'_> for Scalar {
    type Value = Scalar;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a number, a boolean or a string")
    }

    fn visit_unit<E>(self) -> Result<Scalar, E> {
        Ok(Scalar::Other)
    }

    fn visit_bool<E>(self, flag: bool) -> Result<Scalar, E> {
        Ok(Scalar::Flag(flag))
    }

    fn visit_f64<E>(self, number: f64) -> Result<Scalar, E> {
        Ok(Scalar::Number(number))
    }

    fn visit_i64<E>(self, number: i64) -> Result<Scalar, E> {
        Ok(Scalar::Number(number as f64))
    }

    fn visit_u64<E>(self, number: u64) -> Result<Scalar, E> {
        Ok(Scalar::Number(number as f64))
    }

    fn visit_str<E>(self, text: &str) -> Result<Scalar, E> {
        let text = text.trim().to_lowercase();
        let flag = || text.parse().map_or(Scalar::Other, Scalar::Flag);
        Ok(text.parse().map_or_else(|_| flag(), Scalar::Number))
    }
}
