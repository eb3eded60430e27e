//! What identifies each GPU to its vendor, from `nvidia-smi -q -x`.

use anyhow::Result;
use gpuwarden_policy::text::one_line;
use roxmltree::{Document, Node, ParsingOptions};
use serde::{Deserialize, Serialize};

/// A field is `None` where the GPU does not report it. On GB200 two GPUs share a serial.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Identity {
    pub address: Option<String>,
    pub model: Option<String>,
    pub uuid: Option<String>,
    pub serial: Option<String>,
    pub part_number: Option<String>,
    pub vbios: Option<String>,
    pub module: Option<String>,
    pub tray: Option<String>,
    pub slot: Option<String>,
    pub chassis_serial: Option<String>,
}

pub fn parse(xml: &str) -> Result<Vec<Identity>> {
    let options = ParsingOptions {
        allow_dtd: true,
        ..ParsingOptions::default()
    };
    let document = Document::parse_with_options(xml, options)?;
    let identity = |gpu: Node| {
        let field = |tag: &str| {
            let text = one_line(
                gpu.descendants().find(|it| it.has_tag_name(tag))?.text()?,
                100,
            );
            (!["", "N/A"].contains(&&*text)).then_some(text)
        };
        Identity {
            address: gpu.attribute("id").map(|id| one_line(id, 100)),
            model: field("product_name"),
            uuid: field("uuid"),
            serial: field("serial"),
            part_number: field("board_part_number"),
            vbios: field("vbios_version"),
            // Older drivers use the second name.
            module: field("module_id").or_else(|| field("gpu_module_id")),
            tray: field("tray_index"),
            slot: field("slot_number"),
            chassis_serial: field("chassis_serial_number"),
        }
    };
    let gpus = document
        .root_element()
        .children()
        .filter(|it| it.has_tag_name("gpu"));
    Ok(gpus.map(identity).collect())
}
