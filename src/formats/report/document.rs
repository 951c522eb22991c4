//! A report's content, apart from how it is shown.
//!
//! All text is plain: each renderer escapes it. In sentences, a word between backticks is shown as code.

use super::chart::Chart;

/// How a statement bears on the reader. It sets a colour, so the words must say the same.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Tone {
    #[default]
    Plain,
    Good,
    Warn,
    Bad,
    Muted,
}

/// One report.
#[derive(Clone, Debug)]
pub struct Document {
    pub title: String,
    /// What was measured, where and when, in a few words each.
    pub facts: Vec<String>,
    pub headline: Headline,
    /// What a reader must know before trusting any figure.
    pub notices: Vec<String>,
    /// Shown large at the top of the page.
    pub figures: Vec<Figure>,
    /// A section with nothing to show is left out.
    pub sections: Vec<Section>,
}

impl Document {
    /// Gives the report a command's own headline, and puts its sections first.
    pub fn lead(&mut self, headline: Headline, sections: impl IntoIterator<Item = Section>) {
        self.headline = headline;
        self.sections.splice(..0, sections);
    }
}

/// The answer.
#[derive(Clone, Debug)]
pub struct Headline {
    pub tone: Tone,
    /// A word or two in capitals, such as `PASS` or `DOES NOT FIT`.
    pub verdict: String,
    pub sentence: String,
    /// What else to know, such as the limit that refused most.
    pub detail: Option<String>,
    /// What to do about it.
    pub next: Option<String>,
}

impl Headline {
    pub fn new(tone: Tone, verdict: impl Into<String>, sentence: impl Into<String>) -> Self {
        Self { tone, verdict: verdict.into(), sentence: sentence.into(), detail: None, next: None }
    }

    /// The lines under the sentence.
    pub fn remarks(&self) -> impl Iterator<Item = String> {
        self.detail.clone().into_iter().chain(self.next.as_ref().map(|next| format!("Next: {next}")))
    }
}

/// A key number.
#[derive(Clone, Debug)]
pub struct Figure {
    pub label: String,
    pub value: String,
    pub note: String,
}

impl Figure {
    pub fn new(label: impl Into<String>, value: impl Into<String>, note: impl Into<String>) -> Self {
        Self { label: label.into(), value: value.into(), note: note.into() }
    }
}

/// Where a block is shown. Markdown shows what the terminal does, and charts are only ever on the page.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Medium {
    Terminal,
    Page,
}

#[derive(Clone, Debug)]
pub enum Block {
    Paragraph(String),
    List(Vec<String>),
    Preformatted(String),
    Table(Table),
    Entries(Vec<Entry>),
    Chart(Chart),
}

/// Blocks under a title. An empty block is dropped, so that callers need not check.
#[derive(Clone, Debug)]
pub struct Section {
    pub title: String,
    blocks: Vec<(Option<Medium>, Block)>,
    only: Option<Medium>,
}

impl Section {
    /// A section whose blocks show everywhere.
    pub fn new(title: impl Into<String>) -> Self {
        Self { title: title.into(), blocks: Vec::new(), only: None }
    }

    /// The blocks that follow are only for the page.
    pub fn page_only(self) -> Self {
        Self { only: Some(Medium::Page), ..self }
    }

    /// The blocks that follow are only for the terminal and Markdown.
    pub fn terminal_only(self) -> Self {
        Self { only: Some(Medium::Terminal), ..self }
    }

    pub fn paragraph(self, text: impl Into<String>) -> Self {
        self.with(Block::Paragraph(text.into()))
    }

    pub fn list(self, items: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.with(Block::List(items.into_iter().map(Into::into).collect()))
    }

    pub fn preformatted(self, text: impl Into<String>) -> Self {
        self.with(Block::Preformatted(text.into()))
    }

    pub fn table(self, table: Table) -> Self {
        self.with(Block::Table(table))
    }

    pub fn entries(self, entries: impl IntoIterator<Item = Entry>) -> Self {
        self.with(Block::Entries(entries.into_iter().collect()))
    }

    pub fn chart(self, chart: Chart) -> Self {
        self.with(Block::Chart(chart))
    }

    fn with(mut self, block: Block) -> Self {
        let (only, is_empty) = match &block {
            Block::Paragraph(text) | Block::Preformatted(text) => (self.only, text.is_empty()),
            Block::List(items) => (self.only, items.is_empty()),
            Block::Table(table) => (self.only, table.rows.is_empty()),
            Block::Entries(entries) => (self.only, entries.is_empty()),
            Block::Chart(chart) => (Some(Medium::Page), chart.series.is_empty()),
        };
        if !is_empty {
            self.blocks.push((only, block));
        }
        self
    }

    pub fn blocks(&self, medium: Medium) -> impl Iterator<Item = &Block> {
        self.blocks.iter().filter(move |(only, _)| only.is_none_or(|only| only == medium)).map(|(_, block)| block)
    }

    pub fn shows_in(&self, medium: Medium) -> bool {
        self.blocks(medium).next().is_some()
    }
}

/// A finding with a badge: `FAIL  retry-after: broken 2 times in 5`, and its evidence below.
#[derive(Clone, Debug)]
pub struct Entry {
    pub tone: Tone,
    pub badge: String,
    pub subject: String,
    /// May be empty.
    pub remark: String,
    pub details: Vec<String>,
}

impl Entry {
    pub fn new(tone: Tone, badge: impl Into<String>, subject: impl Into<String>, remark: impl Into<String>) -> Self {
        Self { tone, badge: badge.into(), subject: subject.into(), remark: remark.into(), details: Vec::new() }
    }

    pub fn details(mut self, details: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.details.extend(details.into_iter().map(Into::into));
        self
    }
}

/// Put the rows that matter first: the terminal shows only the first few, and the page folds the rest away.
#[derive(Clone, Debug)]
pub struct Table {
    pub columns: Vec<String>,
    pub rows: Vec<Vec<Cell>>,
}

impl Table {
    pub fn new(columns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { columns: columns.into_iter().map(Into::into).collect(), rows: Vec::new() }
    }

    pub fn row(&mut self, cells: impl IntoIterator<Item = impl Into<Cell>>) {
        let mut cells: Vec<Cell> = cells.into_iter().map(Into::into).collect();
        cells.resize(self.columns.len(), Cell::default());
        self.rows.push(cells);
    }

    /// The same table without the columns that are empty in every row.
    pub fn without_empty_columns(mut self) -> Self {
        for column in (0..self.columns.len()).rev() {
            if self.rows.iter().all(|row| row[column].text.is_empty()) {
                self.columns.remove(column);
                self.rows.iter_mut().for_each(|row| drop(row.remove(column)));
            }
        }
        self
    }

    /// Whether a column holds figures, which line up on the right. The first holds names.
    pub fn is_numeric(&self, column: usize) -> bool {
        let is_figure = |text: &str| {
            let digits = text.trim_start_matches(['+', '-', '<', '>']);
            text.len() <= 24 && digits.chars().next().is_none_or(|first| first.is_ascii_digit())
        };
        column > 0 && self.rows.iter().all(|row| is_figure(&row[column].text))
    }
}

#[derive(Clone, Debug, Default)]
pub struct Cell {
    pub text: String,
    pub tone: Tone,
}

impl Cell {
    pub fn toned(tone: Tone, text: impl Into<String>) -> Self {
        Self { text: text.into(), tone }
    }
}

impl<T: Into<String>> From<T> for Cell {
    fn from(text: T) -> Self {
        Self::toned(Tone::Plain, text)
    }
}
