//! A piecewise linear cost by size, which may jump where the protocol changes.

/// A size that a straight line misses by more than this share starts a new piece.
const TOLERANCE: f64 = 0.02;
/// More knots than this would follow noise, so the tolerance widens until they are enough.
const MAX_KNOTS: usize = 32;
/// Below this size, a slope reflects noise more than bandwidth.
const SLOPE_SIZE: u64 = 4096;

/// A cost in nanoseconds at one size.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Knot {
    pub size: u64,
    pub ns: f64,
}

/// A line that holds from one size up to the next line's.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Line {
    pub from: u64,
    pub ns: f64,
    pub ns_per_byte: f64,
}

impl Line {
    pub fn at(&self, size: u64) -> f64 {
        self.ns + self.ns_per_byte * (size as f64 - self.from as f64)
    }
}

/// The line that covers `size`, of lines that start at 0.
pub(super) fn line_at(lines: &[Line], size: u64) -> &Line {
    &lines[lines.partition_point(|line| line.from <= size) - 1]
}

pub(super) struct Curve<'a> {
    /// Sorted by size, and never empty.
    pub knots: Vec<Knot>,
    /// The first size of each protocol but the first.
    switches: &'a [u64],
    /// The slope to assume where the points give none.
    default_ns_per_byte: f64,
}

impl<'a> Curve<'a> {
    /// Keeps the ends of each protocol's points, and those between that a line would miss.
    pub fn through(points: &[Knot], switches: &'a [u64], default_ns_per_byte: f64) -> Self {
        let ends = 2 * by_protocol(points, switches).count();
        let (mut knots, mut tolerance) = (Vec::new(), TOLERANCE);
        while knots.is_empty() || knots.len() > MAX_KNOTS.max(ends) {
            knots.clear();
            for run in by_protocol(points, switches) {
                knots.push(run[0]);
                keep_bends(run, tolerance, &mut knots);
            }
            tolerance *= 1.25;
        }
        Self {
            knots,
            switches,
            default_ns_per_byte,
        }
    }

    /// The sizes at which the points showed a change that no known switch explains.
    pub fn bends(&self) -> Vec<u64> {
        let inner = |run: &'_ [Knot]| run.get(1..run.len() - 1).unwrap_or_default().to_vec();
        let knots = by_protocol(&self.knots, self.switches).flat_map(inner);
        knots.map(|knot| knot.size).collect()
    }

    /// Lines through the knots, the first from 0. None falls or starts below 0.
    pub fn lines(&self) -> Vec<Line> {
        let mut lines: Vec<Line> = Vec::new();
        for run in by_protocol(&self.knots, self.switches) {
            let (first, start) = (run[0], lines.len());
            let known = |knot: &Knot, ns_per_byte| Line {
                from: knot.size,
                ns: knot.ns,
                ns_per_byte,
            };
            for pair in run.windows(2) {
                let slope = (pair[1].ns - pair[0].ns) / (pair[1].size - pair[0].size) as f64;
                lines.push(known(&pair[0], slope.max(0.0)));
            }
            let last = &run[run.len() - 1];
            let slope = lines.last().map_or(0.0, |line| line.ns_per_byte);
            let is_final = Some(last) == self.knots.last();
            if is_final && (last.size < SLOPE_SIZE || self.knots.len() == 1) {
                lines.push(known(last, self.default_ns_per_byte));
            } else if run.len() == 1 || last.ns < run[run.len() - 2].ns {
                lines.push(known(last, slope.min(last.ns / last.size.max(1) as f64)));
            }
            let switch = self.switches.iter().rfind(|&&switch| switch <= first.size);
            let from = if start == 0 { 0 } else { *switch.unwrap_or(&0) };
            let backwards = Line {
                from,
                ns: lines[start].at(from),
                ..lines[start]
            };
            if backwards.ns >= 0.0 {
                lines[start] = backwards;
            } else {
                let ns_per_byte = first.ns / first.size as f64;
                let ns = ns_per_byte * from as f64;
                lines.insert(
                    start,
                    Line {
                        from,
                        ns,
                        ns_per_byte,
                    },
                );
            }
        }
        lines
    }
}

pub(super) fn protocol(switches: &[u64], size: u64) -> usize {
    switches.partition_point(|&switch| switch <= size)
}

fn by_protocol<'k>(knots: &'k [Knot], switches: &[u64]) -> impl Iterator<Item = &'k [Knot]> {
    knots.chunk_by(|a, b| protocol(switches, a.size) == protocol(switches, b.size))
}

/// The Douglas-Peucker algorithm, on relative error. Adds each kept point but the first to `kept`.
fn keep_bends(points: &[Knot], tolerance: f64, kept: &mut Vec<Knot>) {
    let [first, between @ .., last] = points else {
        return;
    };
    let slope = (last.ns - first.ns) / (last.size - first.size) as f64;
    let miss = |knot: &Knot| {
        let on_line = first.ns + slope.max(0.0) * (knot.size - first.size) as f64;
        (on_line - knot.ns).abs() / knot.ns.max(1.0)
    };
    let residuals = (1..).zip(between.iter().map(miss));
    match residuals.max_by(|a, b| a.1.total_cmp(&b.1)) {
        Some((worst, miss)) if miss > tolerance => {
            keep_bends(&points[..=worst], tolerance, kept);
            keep_bends(&points[worst..], tolerance, kept);
        }
        _ => kept.push(*last),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fit(cost: impl Fn(f64) -> f64, sizes: &[u64], switches: &[u64]) -> (Vec<Line>, Vec<u64>) {
        let knot = |&size: &u64| Knot {
            size,
            ns: cost(size as f64),
        };
        let curve = Curve::through(&sizes.iter().map(knot).collect::<Vec<_>>(), switches, 7.0);
        (curve.lines(), curve.bends())
    }

    fn at(lines: &[Line], size: u64) -> f64 {
        line_at(lines, size).at(size).round()
    }

    #[test]
    fn a_known_switch_is_a_jump_at_its_own_size() {
        let cost = |size| {
            if size <= 5000.0 {
                100.0 + size
            } else {
                9000.0 + size / 2.0
            }
        };
        let (lines, bends) = fit(cost, &[8, 100, 1000, 10_000, 20_000, 40_000], &[5001]);
        assert_eq!((lines.len(), bends), (2, vec![]));
        let costs = [0, 5000, 5002, 100_000].map(|size| at(&lines, size));
        assert_eq!(costs, [100.0, 5100.0, 11_501.0, 59_000.0]);
    }

    #[test]
    fn an_unknown_switch_is_found_between_its_neighbours() {
        let cost = |size| {
            if size <= 8000.0 {
                1000.0 + size
            } else {
                30_000.0 + size
            }
        };
        let (lines, bends) = fit(cost, &[8, 2000, 4000, 8000, 16_000, 32_000, 64_000], &[]);
        assert_eq!(bends, [8000, 16_000]);
        assert_eq!(
            [6000, 50_000].map(|size| at(&lines, size)),
            [7000.0, 80_000.0]
        );
    }

    #[test]
    fn small_sizes_alone_give_no_bandwidth() {
        let (lines, _) = fit(|size| 1000.0 - size, &[8, 64], &[4097]);
        assert_eq!(
            [8, 64, 1064].map(|size| at(&lines, size)),
            [992.0, 936.0, 7936.0]
        );
    }

    #[test]
    fn no_line_starts_below_zero() {
        let (lines, _) = fit(|size| size * size, &[1000, 8000], &[]);
        assert_eq!([0, 500, 1000].map(|size| at(&lines, size)), [0.0, 5e5, 1e6]);
    }
}
