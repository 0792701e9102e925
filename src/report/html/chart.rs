//! A line chart, as `templates/chart.html` draws it.

/// The plot's edges within the template's 340 x 190 view box.
const LEFT: f64 = 40.0;
const RIGHT: f64 = 318.0;
const TOP: f64 = 10.0;
const BOTTOM: f64 = 168.0;

pub struct Chart {
    pub title: String,
    pub note: String,
    pub x_ticks: Vec<Mark>,
    pub y_ticks: Vec<Mark>,
    /// What is expected, then the floor.
    pub levels: Vec<Mark>,
    pub lines: Vec<Line>,
}

pub struct Mark {
    pub at: i32,
    pub label: String,
}

pub struct Line {
    pub class: String,
    pub name: String,
    pub points: Vec<Point>,
}

pub struct Point {
    pub x: i32,
    pub y: i32,
    /// A point without one gets no dot.
    pub hint: Option<String>,
    pub class: String,
}

/// Takes a share of the plot's width.
pub fn x(share: f64) -> i32 {
    (LEFT + share * (RIGHT - LEFT)) as i32
}

/// Takes a share of the plot's height.
pub fn y(share: f64) -> i32 {
    (BOTTOM - share * (BOTTOM - TOP)) as i32
}

/// Up to six round values from 0 to `highest`, each placed by its share of that.
pub fn ticks(highest: f64, place: fn(f64) -> i32) -> Vec<Mark> {
    ticks_between(0.0, highest, place)
}

pub fn ticks_between(lowest: f64, highest: f64, place: fn(f64) -> i32) -> Vec<Mark> {
    let least = (highest - lowest) / 5.0;
    let power = 10f64.powf(least.log10().floor());
    let step =
        [1.0, 2.0, 5.0].into_iter().map(|digit| digit * power).find(|&step| step >= least).unwrap_or(10.0 * power);
    let values = (0..=5).map(|tick| ((lowest / step).ceil() + f64::from(tick)) * step);
    let mark = |value: f64| Mark {
        at: place((value - lowest) / (highest - lowest)),
        label: ((value * 1e4).round() / 1e4).to_string(),
    };
    values.filter(|&value| value <= highest).map(mark).collect()
}
