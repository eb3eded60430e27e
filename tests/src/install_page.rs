//! docs/install.md, as steps for a test to follow.

pub const PAGE: &str = include_str!("../../docs/install.md");

/// The page's code blocks under a heading, each as its first line, which says where it goes, and the rest.
pub fn blocks(heading: &str) -> Vec<(&'static str, &'static str)> {
    let section = PAGE.split("\n## ").find(|text| text.starts_with(heading));
    let fenced = section.expect(heading).split("```").skip(1).step_by(2);
    let parts = |block: &'static str| block.split_once("\n# ")?.1.split_once('\n');
    fenced.map(|block| parts(block).expect(block)).collect()
}

/// A script that adds the page's lines to a file. What follows `NodeName=...` goes on each node's own line.
pub fn adding(file: &str, lines: &str) -> String {
    let add = |line: &str| match line.strip_prefix("NodeName=...") {
        Some(more) => format!("sed -i '/^NodeName=/s/$/{more}/' {file}\n"),
        None => format!("echo '{line}' >> {file}\n"),
    };
    lines.lines().map(add).collect()
}
