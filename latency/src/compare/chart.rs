//! Line charts in SVG, on logarithmic axes. They hold no user's text, so nothing is escaped.

use crate::units::time_text;

/// Maps values onto 0 to 1, logarithmically. Values below 1 count as 1.
#[derive(Clone, Copy)]
pub(super) struct Scale {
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

    fn padded(self, margin: f64) -> Self {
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
    fn ticks(self) -> Vec<f64> {
        let steps: &[f64] = match (self.high - self.low) / 10f64.ln() {
            2.5.. => &[1.0],
            0.9.. => &[1.0, 2.0, 5.0],
            _ => &[1.0, 1.2, 1.5, 2.0, 2.5, 3.0, 4.0, 5.0, 6.0, 8.0],
        };
        let round =
            (0..19).flat_map(|power| steps.iter().map(move |step| step * 10f64.powi(power)));
        round
            .filter(|tick| (self.low..=self.high).contains(&tick.ln()))
            .collect()
    }
}

/// Times in nanoseconds against some other quantity.
pub(super) struct Line {
    /// CSS classes.
    pub class: String,
    pub points: Vec<(f64, f64)>,
    /// Whether to mark each point, with its time as a tooltip.
    pub is_marked: bool,
}

pub(super) struct Chart {
    pub width: f64,
    pub height: f64,
    pub description: &'static str,
    pub x_ticks: Vec<(f64, String)>,
    pub lines: Vec<Line>,
}

impl Chart {
    pub fn svg(&self) -> String {
        let Self {
            width,
            height,
            description,
            ..
        } = *self;
        let (left, right, top, bottom) = (62.0, width - 24.0, 8.0, height - 26.0);
        let points = || self.lines.iter().flat_map(|line| &line.points);
        let across = Scale::spanning(points().map(|point| point.0));
        let up = Scale::spanning(points().map(|point| point.1)).padded(0.15);
        let x = |value| left + across.position(value) * (right - left);
        let y = |value| bottom - up.position(value) * (bottom - top);
        let mut svg = format!(
            r#"<svg viewBox="0 0 {width} {height}" role="img" aria-label="{description}">"#
        );
        for tick in up.ticks() {
            let (y, label) = (y(tick), time_text(tick));
            svg += &format!(r#"<path class="grid" d="M{left} {y:.1}H{right}"/>"#);
            let (x, y) = (left - 6.0, y + 4.0);
            svg += &format!(r#"<text x="{x}" y="{y:.1}" text-anchor="end">{label}</text>"#);
        }
        let mut taken = f64::MIN;
        for (tick, label) in &self.x_ticks {
            let (x, y, half) = (x(*tick), bottom + 18.0, label.len() as f64 * 4.0);
            if x - half > taken {
                taken = x + half;
                svg += &format!(r#"<path class="grid" d="M{x:.1} {top}V{bottom}"/>"#);
                svg += &format!(r#"<text x="{x:.1}" y="{y}" text-anchor="middle">{label}</text>"#);
            }
        }
        for Line {
            class,
            points,
            is_marked,
        } in &self.lines
        {
            let place = |&(at, ns): &(f64, f64)| format!("{:.1},{:.1}", x(at), y(ns));
            let path = points.iter().map(place).collect::<Vec<_>>().join(" ");
            svg += &format!(r#"<polyline class="{class}" points="{path}"/>"#);
            for &(at, ns) in points.iter().filter(|_| *is_marked) {
                let (x, y, time) = (x(at), y(ns), time_text(ns));
                svg += &format!(
                    r#"<circle class="{class}" cx="{x:.1}" cy="{y:.1}" r="3"><title>{time}</title></circle>"#
                );
            }
        }
        svg + "</svg>"
    }
}
