//! The losses of a run, drawn as SVG.

use crate::TrainReport;

/// The edges of the plot, in a picture of 720 by 400.
const LEFT: f64 = 70.0;
const RIGHT: f64 = 690.0;
const TOP: f64 = 60.0;
const BOTTOM: f64 = 350.0;
/// With more updates than this, each point is the mean of several.
const MAX_POINTS: usize = 600;
const MAX_TITLE: usize = 80;

/// An axis from `low` to `high`, which are multiples of `step`.
struct Axis {
    low: f64,
    high: f64,
    step: f64,
}

impl Axis {
    /// About five round steps, of at least `finest`, that span zero and the `values`.
    fn around(values: impl Iterator<Item = f64>, finest: f64) -> Self {
        let (low, high) = values.fold((0.0, 0.0), |(low, high): (f64, f64), value| (low.min(value), high.max(value)));
        let rough = ((high - low) / 6.0).max(finest);
        let power = 10f64.powf(rough.log10().floor());
        let step = [1.0, 2.0, 5.0].into_iter().find(|factor| factor * power >= rough).unwrap_or(10.0) * power;
        Self { low: (low / step).floor() * step, high: (high / step).ceil().max(1.0) * step, step }
    }

    /// Where `value` lies between two edges of the plot.
    fn place(&self, value: f64, from: f64, to: f64) -> f64 {
        from + (to - from) * (value - self.low) / (self.high - self.low)
    }

    fn ticks(&self) -> impl Iterator<Item = (f64, String)> {
        let (count, decimals) =
            (((self.high - self.low) / self.step).round(), (-self.step.log10() - 1e-9).ceil() as usize);
        let is_long = decimals > 5 || self.step >= 1e6;
        let values = (0..=count as u32).map(|index| self.low + f64::from(index) * self.step);
        values.map(move |value| (value, if is_long { format!("{value:.1e}") } else { format!("{value:.decimals$}") }))
    }
}

impl TrainReport {
    /// The losses of training and validation, as an SVG picture.
    #[doc(hidden)]
    pub fn curve(&self, title: &str) -> String {
        let group = self.losses.len().div_ceil(MAX_POINTS).max(1);
        let mean = |(index, losses): (usize, &[f32])| {
            let sum: f64 = losses.iter().copied().map(f64::from).sum();
            ((index * group + losses.len()) as f64, sum / losses.len() as f64)
        };
        let training = Vec::from_iter(self.losses.chunks(group).enumerate().map(mean));
        let validation = Vec::from_iter(self.validation.iter().map(|it| (it.step as f64, it.loss)));
        let points = || training.iter().chain(&validation);
        let (steps, losses) =
            (Axis::around(points().map(|it| it.0), 1.0), Axis::around(points().map(|it| it.1), 1e-12));

        let mut svg = vec![
            r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 720 400" font-family="sans-serif" font-size="12">"#
                .into(),
            r#"<rect width="720" height="400" fill="white"/>"#.into(),
            format!(r#"<text x="{LEFT}" y="24" font-size="15">{}</text>"#, escape(title)),
            format!(r#"<text x="{}" y="388" text-anchor="middle">step</text>"#, (LEFT + RIGHT) / 2.0),
            format!(r#"<text x="{}" y="46" text-anchor="end">loss</text>"#, LEFT - 8.0),
        ];
        for (value, label) in losses.ticks() {
            let y = losses.place(value, BOTTOM, TOP);
            svg.push(format!(r##"<path d="M{LEFT} {y:.1}H{RIGHT}" stroke="#ddd"/>"##));
            svg.push(format!(r#"<text x="{}" y="{y:.1}" dy="4" text-anchor="end">{label}</text>"#, LEFT - 8.0));
        }
        for (value, label) in steps.ticks() {
            let x = steps.place(value, LEFT, RIGHT);
            svg.push(format!(r#"<text x="{x:.1}" y="{}" text-anchor="middle">{label}</text>"#, BOTTOM + 18.0));
        }
        let lines = [("training", "#0072b2", &training, 160.0), ("validation", "#d55e00", &validation, 70.0)];
        for (name, colour, points, inset) in lines.into_iter().filter(|line| !line.2.is_empty()) {
            let place = |&(step, loss): &(f64, f64)| (steps.place(step, LEFT, RIGHT), losses.place(loss, BOTTOM, TOP));
            let path = Vec::from_iter(points.iter().map(place).map(|(x, y)| format!("{x:.1},{y:.1}"))).join(" ");
            svg.push(format!(r#"<polyline points="{path}" fill="none" stroke="{colour}" stroke-width="1.5"/>"#));
            let dots = points.iter().map(place).filter(|_| points.len() <= 30);
            svg.extend(dots.map(|(x, y)| format!(r#"<circle cx="{x:.1}" cy="{y:.1}" r="2.5" fill="{colour}"/>"#)));
            svg.push(format!(r#"<text x="{}" y="46" fill="{colour}">— {name}</text>"#, RIGHT - inset));
        }
        svg.join("\n") + "\n</svg>\n"
    }
}

/// Text for an element, less the characters that XML has no way to hold.
fn escape(text: &str) -> String {
    let held = text.chars().filter(|&it| !it.is_control() && !"\u{fffe}\u{ffff}".contains(it)).take(MAX_TITLE);
    held.collect::<String>().replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}
