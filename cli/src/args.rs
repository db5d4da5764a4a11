//! Arguments that several commands share. Use them with `#[command(flatten)]`.

use std::time::Duration;

use muslin::Target;

use crate::exit::Result;

/// `--on`, for a command that needs a target, with its device.
#[derive(clap::Args)]
pub struct On {
    /// Where to run: sim:MODEL, sim:PATH.toml or ofi:PROVIDER
    #[arg(long, value_name = "TARGET")]
    pub on: String,
    #[command(flatten)]
    pub device: Device,
}

impl On {
    pub fn target(&self) -> Result<Target> {
        self.device.target(&self.on)
    }
}

/// `--domain` and `--bind`.
#[derive(clap::Args, Clone, Default)]
pub struct Device {
    /// A real provider's domain, such as mlx5_0 or eth0
    #[arg(long, value_name = "NAME")]
    pub domain: Option<String>,
    /// A real provider's local address [default: loopback, when all ranks are on one machine]
    #[arg(long, value_name = "ADDRESS")]
    pub bind: Option<String>,
}

impl Device {
    /// Parses a target, and puts it on this device.
    pub fn target(&self, text: &str) -> Result<Target> {
        let mut target: Target = text.parse()?;
        if let Some(name) = &self.domain {
            target = target.domain(name);
        }
        if let Some(address) = &self.bind {
            target = target.bind(address);
        }
        Ok(target)
    }
}

/// `--seed`, `--with` and `--without`.
#[derive(clap::Args, Default)]
pub struct Variation {
    /// The seed of every random decision
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub seed: u64,
    /// Add a rule from the catalogue
    #[arg(long, value_name = "RULE", value_delimiter = ',')]
    pub with: Vec<String>,
    /// Switch a rule or a mechanism off
    #[arg(long, value_name = "RULE", value_delimiter = ',')]
    pub without: Vec<String>,
}

impl Variation {
    pub fn apply(&self, mut target: Target) -> Result<Target> {
        for rule in &self.with {
            target = target.with(rule)?;
        }
        for rule in &self.without {
            target = target.without(rule)?;
        }
        Ok(target.seed(self.seed))
    }
}

/// A `value_parser` for a number of bytes: `64`, `4K`, `1M` or `1G`, in powers of two.
pub fn size(text: &str) -> Result<usize, String> {
    let text = text.trim();
    let digits = text.bytes().take_while(u8::is_ascii_digit).count();
    let (number, unit) = text.split_at(digits);
    let shift = match unit.trim_start().to_ascii_uppercase().as_str() {
        _ if number.is_empty() => None,
        "" | "B" => Some(0),
        "K" | "KB" | "KIB" => Some(10),
        "M" | "MB" | "MIB" => Some(20),
        "G" | "GB" | "GIB" => Some(30),
        _ => None,
    };
    let shift = shift.ok_or("expected a whole number of bytes, such as 64, 4K or 1M")?;
    let bytes = number.parse::<usize>().ok();
    bytes
        .and_then(|bytes| bytes.checked_mul(1 << shift))
        .ok_or_else(|| "the size is too large".to_owned())
}

/// A `value_parser` for a duration with its unit: `200us`, `1.5s`, `2m`.
pub fn duration(text: &str) -> Result<Duration, String> {
    // Far above real use, and far below what overflows a deadline.
    const LONGEST: Duration = Duration::from_secs(30 * 24 * 3600);
    match humantime::parse_duration(text.trim()) {
        Ok(duration) if duration <= LONGEST => Ok(duration),
        Ok(_) => Err("the limit is 30 days".to_owned()),
        Err(_) => Err("expected a number with a unit, such as 200us, 50ms, 1.5s or 2m".to_owned()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_powers_of_two() {
        assert_eq!(size("8"), Ok(8));
        assert_eq!(size("4k"), Ok(4096));
        assert_eq!(size(" 1 MiB"), Ok(1 << 20));
        for bad in ["", "K", "-1", "1.5K", "4X", "99999999999999999999", "é"] {
            assert!(size(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn durations_need_units() {
        assert_eq!(duration("200us"), Ok(Duration::from_micros(200)));
        assert_eq!(duration("1.5s"), Ok(Duration::from_millis(1500)));
        for bad in ["", "5", "-1s", "soon", "100years"] {
            assert!(duration(bad).is_err(), "{bad}");
        }
    }
}
