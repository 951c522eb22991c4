//! Draws a chart with plotters, as SVG or PNG.

use std::fmt::Write;
use std::io;
use std::ops::Range;

use plotters::coord::Shift;
use plotters::element::DashedPathElement;
use plotters::prelude::{
    Cartesian2d, ChartBuilder, ChartContext, Circle, Color, DrawingArea, IntoDrawingArea, IntoFont, PathElement,
    Polygon, RGBColor, Ranged, Rectangle, SVGBackend, TRANSPARENT, TextStyle, WHITE,
};
use plotters::style::FontStyle;
use plotters::style::text_anchor::{HPos, Pos, VPos};
use plotters_backend::DrawingBackend;
use textwrap::core::display_width;

use super::png::PngBackend;
use super::scale::Scale;
use super::{escape, hover};
use crate::formats::report::chart::{Chart, Colour, Series, Shape};
use crate::model::words::{clipped, printable};

const INK: RGBColor = RGBColor(0x1B, 0x1F, 0x27);
const SOFT: RGBColor = RGBColor(0x59, 0x61, 0x6F);
const GRID: RGBColor = RGBColor(0xE6, 0xE9, 0xEE);
const FONTS: &str = "system-ui, 'Segoe UI', Roboto, Helvetica, Arial, sans-serif";
/// Pixels: the height of a line of text, and a generous width for a letter.
const LINE: i32 = 20;
const LETTER: i32 = 7;
const MARGIN: i32 = 6;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PlotSize {
    Wide,
    /// For a phone.
    Narrow,
}

type Canvas<B> = DrawingArea<B, Shift>;
type Plot<'a, B> = ChartContext<'a, B, Cartesian2d<Scale, Scale>>;
type Pixel = (i32, i32);
type PixelRanges = (Range<i32>, Range<i32>);

/// A series ready to draw: its colour is chosen, and a stacked one is lifted onto those below.
struct Layer<'a> {
    series: &'a Series,
    colour: RGBColor,
    top: Vec<(f64, f64)>,
    bottom: Vec<(f64, f64)>,
}

pub fn svg(chart: &Chart, size: PlotSize) -> anyhow::Result<String> {
    let mut svg = String::new();
    let text = &mut svg;
    let (x, area) = draw(chart, size, move |pixels| SVGBackend::with_string(text, pixels))?;
    // A narrow plot borrows the values of the wide one beside it.
    let stops = if size == PlotSize::Wide { hover::stops(chart, &x) } else { Vec::new() };
    annotate(&svg, chart, area, &stops)
}

pub fn png(chart: &Chart) -> anyhow::Result<Vec<u8>> {
    let mut file = Vec::new();
    let bytes = &mut file;
    draw(chart, PlotSize::Wide, move |pixels| PngBackend::new(bytes, pixels))?;
    Ok(file)
}

/// `backend` is given the size in pixels. The result is the x axis, and where the plotted area lies.
fn draw<B: DrawingBackend<ErrorType = io::Error>>(
    chart: &Chart,
    size: PlotSize,
    backend: impl FnOnce((u32, u32)) -> B,
) -> anyhow::Result<(Scale, PixelRanges)> {
    let (width, body, x_ticks) = if size == PlotSize::Wide { (880, 270, 10) } else { (350, 220, 5) };
    let layers = layers(chart);
    let xs = layers.iter().flat_map(|layer| &layer.top).map(|point| point.0);
    let x_room = if chart.marks.is_empty() { 0.0 } else { 0.02 };
    let x = Scale::fit(&chart.x, xs.chain(chart.marks.iter().map(|mark| mark.at)), x_ticks, x_room);
    let measured = layers.iter().filter(|layer| layer.series.shape != Shape::Events);
    let ys = measured.flat_map(|layer| layer.top.iter().chain(&layer.bottom)).map(|point| point.1);
    let y_room = if chart.ceilings.is_empty() { 0.1 } else { 0.22 };
    let y = Scale::fit(&chart.y, ys.chain(chart.ceilings.iter().map(|ceiling| ceiling.at)), 6, y_room);

    let title = clipped(&printable(&chart.title), 150);
    let title = textwrap::wrap(&title, width as usize / 9);
    let legend = legend(&layers, width, MARGIN + title.len() as i32 * LINE + 4);
    let top = legend.last().map_or(LINE, |(_, place)| place.1) + LINE + 4;
    let canvas = backend((width as u32, (top + body) as u32)).into_drawing_area();
    canvas.fill(&WHITE)?;
    let bold = (FONTS, 15.0 * 1.24).into_font().style(FontStyle::Bold).color(&INK);
    for (line, text) in (0..).zip(&title) {
        canvas.draw_text(text, &bold, (MARGIN, MARGIN + line * LINE))?;
    }
    for (layer, (name, place)) in layers.iter().zip(&legend) {
        draw_key(&canvas, layer, name, *place)?;
    }
    canvas.draw_text(&printable(&chart.y.label), &text(SOFT), (MARGIN, top))?;
    let plot = draw_axes(&canvas, chart, (&x, &y), top + LINE + 2)?;
    layers.iter().try_for_each(|layer| draw_layer(&canvas, &plot, layer))?;
    draw_guides(&canvas, &plot, chart)?;
    canvas.present()?;
    let area = plot.plotting_area().get_pixel_range();
    Ok((x, area))
}

/// plotters shrinks a font's size by 1.24.
fn text(colour: RGBColor) -> TextStyle<'static> {
    (FONTS, 12.0 * 1.24).into_font().color(&colour)
}

fn layers(chart: &Chart) -> Vec<Layer<'_>> {
    let mut spare_colours = Colour::CYCLE.into_iter().cycle();
    let mut floor: Vec<f64> = Vec::new();
    let mut layers = Vec::new();
    for series in &chart.series {
        let Colour(red, green, blue) = series.colour.or_else(|| spare_colours.next()).unwrap_or(Colour::GREY);
        let at_heights = |heights: &[f64]| series.points.iter().zip(heights).map(|(point, &y)| (point.0, y)).collect();
        let (top, bottom): (Vec<_>, Vec<_>) = match &series.shape {
            Shape::Stacked => {
                floor.resize(floor.len().max(series.points.len()), 0.0);
                let bottom: Vec<_> = at_heights(&floor);
                floor.iter_mut().zip(&series.points).for_each(|(floor, point)| *floor += point.1);
                (stairs(&at_heights(&floor)), stairs(&bottom))
            }
            Shape::Steps => (stairs(&series.points), Vec::new()),
            Shape::Band(lows) => (series.points.clone(), at_heights(lows)),
            Shape::Line | Shape::Points | Shape::Events => (series.points.clone(), Vec::new()),
        };
        layers.push(Layer { series, colour: RGBColor(red, green, blue), top, bottom });
    }
    layers
}

fn stairs(points: &[(f64, f64)]) -> Vec<(f64, f64)> {
    points.windows(2).flat_map(|pair| [pair[0], (pair[1].0, pair[0].1)]).collect()
}

/// Each layer's name and place, in rows that fit the width.
fn legend(layers: &[Layer], width: i32, top: i32) -> Vec<(String, Pixel)> {
    /// A sample of the layer before its name, and the gap after.
    const KEY: i32 = 38;
    let (mut x, mut y) = (MARGIN, top);
    let place = |layer: &Layer| {
        let name = clipped(&printable(&layer.series.name), ((width - MARGIN - KEY) / LETTER) as usize);
        let room = KEY + display_width(&name) as i32 * LETTER;
        if x > MARGIN && x + room > width {
            (x, y) = (MARGIN, y + LINE);
        }
        x += room;
        (name, (x - room, y))
    };
    layers.iter().map(place).collect()
}

fn draw_key<B: DrawingBackend<ErrorType = io::Error>>(
    canvas: &Canvas<B>,
    layer: &Layer,
    name: &str,
    (x, y): Pixel,
) -> anyhow::Result<()> {
    match layer.series.shape {
        Shape::Line | Shape::Steps => draw_shape(canvas, layer, vec![(x, y + 5), (x + 18, y + 5)], &[])?,
        Shape::Points | Shape::Events => draw_shape(canvas, layer, vec![(x + 11, y + 5)], &[])?,
        Shape::Stacked | Shape::Band(_) => {
            draw_shape(canvas, layer, vec![(x + 4, y - 1), (x + 18, y - 1)], &[(x + 4, y + 11), (x + 18, y + 11)])?;
        }
    }
    Ok(canvas.draw_text(name, &text(INK), (x + 24, y))?)
}

fn draw_axes<'a, B: DrawingBackend<ErrorType = io::Error>>(
    canvas: &'a Canvas<B>,
    chart: &Chart,
    (x, y): (&Scale, &Scale),
    top: i32,
) -> anyhow::Result<Plot<'a, B>> {
    let mut plot = ChartBuilder::on(canvas)
        .margin_top(top)
        .margin_right(24)
        .margin_bottom(MARGIN)
        .x_label_area_size(40)
        .y_label_area_size((y.longest_label() as i32 * LETTER + 18).max(48))
        .build_cartesian_2d(x.clone(), y.clone())?;
    plot.configure_mesh()
        .disable_x_mesh()
        .bold_line_style(GRID)
        .light_line_style(TRANSPARENT)
        .axis_style(SOFT.mix(0.6))
        .set_all_tick_mark_size(4)
        .label_style(text(SOFT))
        .axis_desc_style(text(SOFT))
        .x_label_formatter(&|&tick| x.label(tick))
        .y_label_formatter(&|&tick| y.label(tick))
        .x_desc(printable(&chart.x.label))
        .draw()?;
    Ok(plot)
}

fn draw_layer<B: DrawingBackend<ErrorType = io::Error>>(
    canvas: &Canvas<B>,
    plot: &Plot<B>,
    layer: &Layer,
) -> anyhow::Result<()> {
    let edge = plot.plotting_area().get_pixel_range().1.start + 5;
    let pixels = |points: &[(f64, f64)]| {
        let mut pixels: Vec<Pixel> = points.iter().map(|point| plot.backend_coord(point)).collect();
        if layer.series.shape == Shape::Events {
            pixels.iter_mut().for_each(|pixel| pixel.1 = edge);
        }
        pixels.dedup();
        pixels
    };
    draw_shape(canvas, layer, pixels(&layer.top), &pixels(&layer.bottom))
}

fn draw_shape<B: DrawingBackend<ErrorType = io::Error>>(
    canvas: &Canvas<B>,
    layer: &Layer,
    top: Vec<Pixel>,
    bottom: &[Pixel],
) -> anyhow::Result<()> {
    let colour = layer.colour;
    // A thick line would blot out a dense plot.
    let stroke = colour.stroke_width(if layer.series.points.len() > 150 && layer.series.is_stepped() { 1 } else { 2 });
    let outline = || top.iter().chain(bottom.iter().rev()).copied().collect::<Vec<_>>();
    match layer.series.shape {
        Shape::Stacked => canvas.draw(&Polygon::new(outline(), colour.mix(0.85)))?,
        Shape::Band(_) => canvas.draw(&Polygon::new(outline(), colour.mix(0.22)))?,
        Shape::Line | Shape::Steps if layer.series.dashed => canvas.draw(&DashedPathElement::new(top, 6, 4, stroke))?,
        Shape::Line | Shape::Steps if top.len() > 1 => canvas.draw(&PathElement::new(top, stroke))?,
        Shape::Events => {
            for (x, y) in top {
                canvas.draw(&Polygon::new([(x - 4, y - 4), (x + 4, y - 4), (x, y + 5)], colour))?;
            }
        }
        Shape::Line | Shape::Steps | Shape::Points => {
            let radius = if layer.series.points.len() > 50 { 2 } else { 4 };
            top.into_iter().try_for_each(|pixel| canvas.draw(&Circle::new(pixel, radius, colour.filled())))?;
        }
    }
    Ok(())
}

fn draw_guides<B: DrawingBackend<ErrorType = io::Error>>(
    canvas: &Canvas<B>,
    plot: &Plot<B>,
    chart: &Chart,
) -> anyhow::Result<()> {
    let (across, down) = plot.plotting_area().get_pixel_range();
    let origin = (plot.as_coord_spec().x_spec().range().start, plot.as_coord_spec().y_spec().range().start);
    let rule = |from, to| canvas.draw(&DashedPathElement::new([from, to], 5, 3, INK.stroke_width(1)));
    let label = |name: &str, (x, y): Pixel, side: HPos| {
        let room = if matches!(side, HPos::Right) { x - across.start } else { across.end - x };
        let name = clipped(&printable(name), (room / LETTER).min(48) as usize);
        let width = display_width(&name) as i32 * LETTER;
        let left = if matches!(side, HPos::Right) { x - width } else { x };
        canvas.draw(&Rectangle::new([(left, y - 2), (left + width, y + 12)], WHITE.mix(0.8).filled()))?;
        canvas.draw_text(&name, &text(INK).pos(Pos::new(side, VPos::Top)), (x, y))
    };
    for (ceiling, side) in chart.ceilings.iter().zip([HPos::Right, HPos::Left].into_iter().cycle()) {
        let y = plot.backend_coord(&(origin.0, ceiling.at)).1;
        rule((across.start, y), (across.end, y))?;
        label(&ceiling.label, (if matches!(side, HPos::Right) { across.end } else { across.start + 6 }, y - 15), side)?;
    }
    for (row, mark) in (0..).zip(&chart.marks) {
        let (x, y) = (plot.backend_coord(&(mark.at, origin.1)).0, down.start + 2 + row % 8 * 16);
        rule((x, down.start), (x, down.end))?;
        let (x, side) = if x > across.start.midpoint(across.end) { (x - 5, HPos::Right) } else { (x + 5, HPos::Left) };
        label(&mark.label, (x, y), side)?;
    }
    Ok(())
}

/// Adds what plotters cannot draw: a name for screen readers, and strips with tooltips.
fn annotate(
    svg: &str,
    chart: &Chart,
    (across, down): PixelRanges,
    stops: &[hover::HoverStrip],
) -> anyhow::Result<String> {
    let opening = format!("<svg role=\"img\" aria-label=\"{}\" ", escape(&chart.title));
    let mut out = svg.trim_end().trim_end_matches("</svg>").replacen("<svg ", &opening, 1);
    let (width, height) = (f64::from(across.end - across.start), down.end - down.start);
    writeln!(out, "<g transform=\"translate({} {})\" fill=\"none\" pointer-events=\"all\">", across.start, down.start)?;
    writeln!(out, "<rect class=\"area\" width=\"{width}\" height=\"{height}\"/>")?;
    let mut start = 0.0;
    for hover::HoverStrip { end, text } in stops {
        let (x, width) = (start * width, (end - start) * width);
        write!(
            out,
            "<rect class=\"stop\" data-end=\"{end:.4}\" x=\"{x:.1}\" width=\"{width:.1}\" height=\"{height}\">"
        )?;
        writeln!(out, "<title>{text}</title></rect>")?;
        start = *end;
    }
    Ok(out + "</g>\n</svg>\n")
}
