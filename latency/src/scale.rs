//! Logarithmic scales, for plots and heat maps.

/// Maps values onto 0 to 1, logarithmically. Values below 1 count as 1.
#[derive(Clone, Copy)]
pub(crate) struct Scale {
    low: f64,
    high: f64,
}

impl Scale {
    pub fn spanning(values: impl Iterator<Item = f64>) -> Self {
        let widen = |(low, high): (f64, f64), value: f64| (low.min(value), high.max(value));
        let logs = values.map(|value| value.max(1.0).ln());
        let (low, high) = logs.fold((f64::MAX, 0.0), widen);
        let scale = Self {
            low: low.min(high),
            high,
        };
        if scale.high - scale.low < 0.1 {
            scale.padded(0.1)
        } else {
            scale
        }
    }

    pub fn padded(self, margin: f64) -> Self {
        Self {
            low: self.low - margin,
            high: self.high + margin,
        }
    }

    pub fn position(self, value: f64) -> f64 {
        ((value.max(1.0).ln() - self.low) / (self.high - self.low)).clamp(0.0, 1.0)
    }

    pub fn value(self, position: f64) -> f64 {
        (self.low + position * (self.high - self.low)).exp()
    }

    /// Round values within it, more finely the narrower it is.
    pub fn ticks(self) -> Vec<f64> {
        let steps: &[f64] = match (self.high - self.low) / 10f64.ln() {
            2.5.. => &[1.0],
            0.9.. => &[1.0, 2.0, 5.0],
            0.3.. => &[1.0, 1.2, 1.5, 2.0, 2.5, 3.0, 4.0, 5.0, 6.0, 8.0],
            _ => &[
                1.0, 1.1, 1.2, 1.4, 1.6, 1.8, 2.0, 2.2, 2.5, 3.0, 3.5, 4.0, 4.5, 5.0, 6.0, 7.0,
                8.0, 9.0,
            ],
        };
        let round =
            (0..19).flat_map(|power| steps.iter().map(move |step| step * 10f64.powi(power)));
        round
            .filter(|tick| (self.low..=self.high).contains(&tick.ln()))
            .collect()
    }
}
