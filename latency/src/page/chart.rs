//! Line charts in SVG. They hold no user's text, so nothing is escaped.

use crate::scale::Scale;

pub(crate) struct Line {
    /// CSS classes.
    pub class: String,
    pub points: Vec<(f64, f64)>,
    /// Whether to mark each point, with its value as a tooltip.
    pub is_marked: bool,
}

impl Line {
    pub fn plain(class: &str, points: Vec<(f64, f64)>) -> Self {
        let class = class.to_owned();
        Self {
            class,
            points,
            is_marked: false,
        }
    }

    pub fn marked(class: &str, points: Vec<(f64, f64)>) -> Self {
        Self {
            is_marked: true,
            ..Self::plain(class, points)
        }
    }
}

pub(crate) enum Axis {
    /// It spans the points.
    Logarithmic,
    /// It goes from 0.5 to `end`, with a dashed line at each of `marks`.
    Linear { end: f64, marks: Vec<f64> },
}

/// Its vertical axis is logarithmic.
pub(crate) struct Chart {
    pub size: (f64, f64),
    pub description: &'static str,
    pub x_axis: Axis,
    /// Writes a value of the vertical axis.
    pub unit: fn(f64) -> String,
    pub x_ticks: Vec<(f64, String)>,
    pub lines: Vec<Line>,
}

impl Chart {
    pub fn svg(&self) -> String {
        let Self {
            size: (width, height),
            description,
            unit,
            ..
        } = *self;
        let (left, right, top, bottom) = (72.0, width - 24.0, 8.0, height - 26.0);
        let points = || self.lines.iter().flat_map(|line| &line.points);
        let across = Scale::spanning(points().map(|point| point.0));
        let up = Scale::spanning(points().map(|point| point.1)).padded(0.15);
        let x = |value| {
            let position = match self.x_axis {
                Axis::Logarithmic => across.position(value),
                Axis::Linear { end, .. } => (value - 0.5) / (end - 0.5),
            };
            left + position * (right - left)
        };
        let y = |value| bottom - up.position(value) * (bottom - top);
        let mut svg = format!(
            r#"<svg viewBox="0 0 {width} {height}" role="img" aria-label="{description}">"#
        );
        for tick in up.ticks() {
            let (y, label) = (y(tick), unit(tick));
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
        if let Axis::Linear { marks, .. } = &self.x_axis {
            for x in marks.iter().map(|it| x(*it)) {
                svg +=
                    &format!(r#"<polyline class="change" points="{x:.1},{top} {x:.1},{bottom}"/>"#);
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
                let (x, y, time) = (x(at), y(ns), unit(ns));
                svg += &format!(
                    r#"<circle class="{class}" cx="{x:.1}" cy="{y:.1}" r="3"><title>{time}</title></circle>"#
                );
            }
        }
        svg + "</svg>"
    }
}
