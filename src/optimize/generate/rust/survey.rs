//! What a generator needs to know of a file's stages.

use std::collections::BTreeSet;

use crate::catalog::{ReadCsv, feature_of};
use crate::config::assembly::spec::{Spec, StageSpec};
use crate::config::document::yaml::{Kind as Yaml, Node};
use crate::config::{Error, PipelineFile, Problem, Registry, Verbatim};
use crate::data::formats::Kind as Column;
use crate::record::Text;
use crate::script::{Kind, Script};

pub(crate) struct Survey {
    /// In the order of the file.
    pub stages: Vec<Surveyed>,
    /// Those of teejoin that it needs.
    pub features: BTreeSet<&'static str>,
}

pub(crate) struct Surveyed {
    pub name: String,
    /// `None` for a type of the user's own.
    pub stock_type: Option<String>,
    pub scripts: Vec<Source>,
    /// Of a `read_csv`: the kind of each field that it names.
    pub columns: Vec<(Text, &'static str)>,
}

pub(crate) struct Source {
    pub text: String,
    /// `None` if a variable can change it.
    pub script: Option<Script>,
}

impl Survey {
    pub fn of(file: &PipelineFile, registry: &Registry) -> Result<Self, Error> {
        let spec = Spec::of(file, registry)?;
        refuse_variable_wiring(file)?;
        let mut features = BTreeSet::from(["config"]);
        for stage in &spec.stages {
            features.extend(feature_of(stage.info.name()));
            let device =
                stage.node.get("device").filter(|it| it.to_value().as_text() != Some("cpu"));
            features.extend(device.filter(|_| stage.info.family() == "Kernels").map(|_| "gpu"));
            features.extend(stage.options.schedule.as_ref().map(|_| "realtime"));
        }
        // A variable or a checkpoint that names no store is kept in SQLite.
        for (section, feature) in
            [("checkpoints", "sqlite"), ("variables", "shared"), ("variables", "sqlite")]
        {
            features.extend(file.root.get(section).map(|_| feature));
        }
        for store in file.root.get("stores").map_or(Ok(&[][..]), Node::entries)? {
            let has = |key| store.value.get(key).is_some();
            features.insert(if has("sqlite") {
                "sqlite"
            } else if has("jetstream") {
                "nats"
            } else {
                "messaging"
            });
        }
        let stages = spec.stages.iter().map(|stage| survey(stage).map_err(|it| stage.blame(it)));
        Ok(Self { stages: stages.collect::<Result<_, _>>()?, features })
    }
}

fn refuse_variable_wiring(file: &PipelineFile) -> Result<(), Problem> {
    for stage in file.root.get("stages").map_or(Ok(&[][..]), Node::entries)? {
        let wiring = ["type", "inputs"].into_iter().filter_map(|key| stage.value.get(key));
        if let Some(node) = wiring.into_iter().find(|it| it.to_value().to_string().contains("${")) {
            let why = "a program's wiring is fixed, so `type` and `inputs` cannot be variables";
            return Err(Problem::new(why).at(&node.span).in_stage(&stage.key));
        }
    }
    Ok(())
}

fn survey(stage: &StageSpec) -> Result<Surveyed, Problem> {
    let stock_type = stage.info.is_stock.then(|| stage.info.name().to_owned());
    let one = |setting| stage.node.get(setting).into_iter().collect();
    let (kind, nodes): (_, Vec<&Node>) = match stock_type.as_deref() {
        Some("filter") => (Kind::Condition, one("when")),
        Some("map" | "map_realtime") => (Kind::Update, one("script")),
        Some("scan") => (Kind::Stateful, one("script")),
        Some("flat_map") => (Kind::Expansion, one("script")),
        Some("route") => {
            let branches = stage.node.get("branches").and_then(|all| all.entries().ok());
            (Kind::Condition, branches.unwrap_or_default().iter().map(|it| &it.value).collect())
        }
        Some("input" | "output") => {
            return Err(Problem::new("`input` and `output` are for a program that loads the file")
                .with_help("for the standard streams, use `path: \"-\"`"));
        }
        _ => (Kind::Update, Vec::new()),
    };
    let source = |node: &Node| {
        let text: Verbatim = stage.scope.read(node)?;
        let is_fixed =
            matches!(&node.kind, Yaml::Scalar { text: written, .. } if **written == *text);
        let script = Script::compile(&text, kind).ok().filter(|_| is_fixed);
        Ok(Source { text: if is_fixed { text.to_string() } else { String::new() }, script })
    };
    let columns = (stock_type.as_deref() == Some("read_csv")).then(|| {
        let fields = stage.scope.read::<ReadCsv>(&stage.settings())?.fields();
        let kind = |(name, column): (_, Column)| (name, column.name());
        Ok::<_, Problem>(fields.into_iter().map(kind).collect())
    });
    Ok(Surveyed {
        name: stage.name.clone(),
        scripts: nodes.into_iter().map(source).collect::<Result<_, Problem>>()?,
        columns: columns.transpose()?.unwrap_or_default(),
        stock_type,
    })
}
