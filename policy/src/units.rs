//! Sizes, rates and durations. Each is written with its unit, so none can be misread.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Error, Result, anyhow, bail, ensure};
use bytesize::ByteSize;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

/// A message size in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Size(pub u64);

impl Size {
    pub const GIB: Size = Size(1 << 30);

    /// The size as it is written in a config file. Unlike `Display`, this never rounds.
    pub fn written(self) -> String {
        let power = (self.0.trailing_zeros() / 10).min(4);
        let unit = ["B", "KiB", "MiB", "GiB", "TiB"][power as usize];
        format!("{}{unit}", self.0 >> (10 * power))
    }
}

impl FromStr for Size {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        // A bare "8G" is binary to nccl-tests and decimal to most other tools.
        // "8Gb" is bits, though "8gb" is only careless.
        let is_bits = text.trim().ends_with('b') && text.contains(char::is_uppercase);
        let has_unit = text.trim().ends_with(['B', 'b']) && !is_bits;
        match text.trim().parse::<ByteSize>() {
            Ok(size) if has_unit && size.as_u64() > 0 => Ok(Size(size.as_u64())),
            _ => bail!("{text:?} is not a size; write it with its unit, like \"8GiB\""),
        }
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = ByteSize(self.0).display().iec().to_string();
        f.write_str(&text.replace(".0 ", " "))
    }
}

/// A bandwidth in decimal GB/s, as nccl-tests prints it.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, Serialize)]
pub struct Rate(pub f64);

impl FromStr for Rate {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim();
        let unit_start = text.find(char::is_alphabetic).unwrap_or(text.len());
        let (number, unit) = text.split_at(unit_start);
        let scale = match unit {
            "MB/s" => 0.001,
            "GB/s" | "GBps" => 1.0,
            "GiB/s" => 1.073_741_824,
            "TB/s" => 1000.0,
            "Gb/s" | "Gbps" | "Gbit/s" => 0.125,
            _ if unit.eq_ignore_ascii_case("gb/s") => {
                bail!("{text:?} could be bytes or bits; write GB/s for bytes or Gb/s for bits")
            }
            _ => bail!("{text:?} is not a bandwidth; write it with its unit, like \"150GB/s\""),
        };
        match number.trim().parse::<f64>() {
            Ok(number) if number > 0.0 && (number * scale).is_normal() => Ok(Rate(number * scale)),
            _ => bail!("{text:?} is not a bandwidth above zero, like \"150GB/s\""),
        }
    }
}

impl fmt::Display for Rate {
    /// The bare figure, to two decimals at most, or three digits where that would make it 0.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut rounded = (self.0 * 100.0).round() / 100.0;
        if rounded == 0.0 {
            rounded = format!("{:.2e}", self.0).parse().unwrap_or(self.0);
        }
        write!(f, "{rounded}")
    }
}

/// A length of time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Span(pub Duration);

impl Span {
    const LONGEST: Span = Span::secs(10 * 366 * 24 * 3600);

    pub const fn secs(seconds: u64) -> Span {
        Span(Duration::from_secs(seconds))
    }
}

impl FromStr for Span {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        // humantime panics on a sum of exactly 2^64 seconds. Limiting the digits keeps the sum
        // below that.
        let mut numbers = text.split(|c: char| !c.is_ascii_digit() && !c.is_whitespace());
        let is_modest = |number: &str| number.matches(|c: char| c.is_ascii_digit()).count() <= 11;
        ensure!(
            text.trim().len() <= 64 && numbers.all(is_modest),
            "{text:?} is longer than ten years, or has too many digits"
        );
        let span = humantime::parse_duration(text.trim())
            .map(Span)
            .map_err(|_| {
                anyhow!(
                    "{text:?} is not a duration; write it with its unit, like \"90s\" or \"24h\""
                )
            })?;
        ensure!(span <= Span::LONGEST, "{text:?} is longer than ten years");
        Ok(span)
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        humantime::format_duration(self.0).fmt(f)
    }
}

impl Serialize for Span {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// Hands a string or a bare number to `FromStr`, whose message says which unit is missing.
pub fn parse_scalar<'de, D, T>(deserializer: D) -> Result<T, D::Error>
where
    D: Deserializer<'de>,
    T: FromStr<Err = Error>,
{
    let text = match toml::Value::deserialize(deserializer)? {
        toml::Value::String(text) => text,
        other => other.to_string(),
    };
    text.parse().map_err(de::Error::custom)
}

#[macro_export]
macro_rules! deserialize_from_str {
    ($($name:ty),*) => {$(
        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
                $crate::units::parse_scalar(input)
            }
        }
    )*};
}
pub use deserialize_from_str;

deserialize_from_str!(Size, Rate, Span);
