//! The one table of facts. The checker, `--help` and the docs derive from it.

/// What a fact can hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FactType {
    Bool,
    Number,
    Version,
    Text,
    Choice(&'static [&'static str]),
    /// A version, or absent. By itself it asks "is it installed?".
    Package,
    /// Text from the user's own set-up, compared as a version where the literal is a number.
    Loose,
}

impl FactType {
    pub fn describe(self) -> String {
        match self {
            Self::Bool => "true or false".into(),
            Self::Number => "a number".into(),
            Self::Version | Self::Package => "a version".into(),
            Self::Text | Self::Loose => "text".into(),
            Self::Choice(choices) => format!("one of {}", choices.join(", ")),
        }
    }
}

/// Where a fact comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FactGroup {
    Host,
    Driver,
    Device,
    Ipc,
    Python,
    Declared,
}

#[derive(Debug)]
pub struct FactSpec {
    /// The name, with a capitalised placeholder where it stands for a family.
    pub name: &'static str,
    pub group: FactGroup,
    pub kind: FactType,
    pub meaning: &'static str,
}

impl FactSpec {
    /// The start that all names of this family share, such as `row.` or `env(`.
    pub fn family(&self) -> Option<&'static str> {
        let placeholder = self.name.find(|c: char| c == '"' || c.is_ascii_uppercase())?;
        Some(&self.name[..placeholder])
    }
}

pub fn lookup(name: &str) -> Option<&'static FactSpec> {
    CATALOG.iter().find(|spec| match spec.family() {
        Some(start) => name.len() > start.len() && name.starts_with(start),
        None => spec.name == name,
    })
}

/// The facts of `group` that are not families.
pub fn names_in(group: FactGroup) -> impl Iterator<Item = &'static str> {
    CATALOG
        .iter()
        .filter(move |spec| spec.group == group && spec.family().is_none())
        .map(|spec| spec.name)
}

pub fn attribute(number: impl std::fmt::Display) -> String {
    format!("gpu.attribute({number})")
}

/// The name of a package's fact, normalised as PEP 503 does.
pub fn package(name: &str) -> String {
    format!("package(\"{}\")", name.to_lowercase().replace(['_', '.'], "-"))
}

pub fn env(name: &str) -> String {
    format!("env(\"{name}\")")
}

/// The `NAME` of `family("NAME")`.
pub fn argument<'a>(fact: &'a str, family: &str) -> Option<&'a str> {
    fact.strip_prefix(family)?.strip_prefix("(\"")?.strip_suffix("\")")
}

const fn fact(
    group: FactGroup,
    name: &'static str,
    kind: FactType,
    meaning: &'static str,
) -> FactSpec {
    FactSpec { name, group, kind, meaning }
}

#[rustfmt::skip]
pub const CATALOG: &[FactSpec] = {
    use FactGroup::{Declared, Device, Driver, Host, Ipc, Python};
    use FactType::{Bool, Choice, Loose, Number, Package, Text, Version};
    &[
        fact(Host, "os", Choice(&["linux", "windows"]), "The operating system; WSL is linux"),
        fact(Host, "arch", Choice(&["x86_64", "aarch64"]), "The processor architecture"),
        fact(Host, "wsl", Bool, "Linux under the Windows Subsystem for Linux"),
        fact(Host, "tegra", Bool, "A Jetson or DRIVE board, as distinct from server ARM and GB10"),
        fact(Host, "container", Bool, "Inside a container"),
        fact(Host, "display", Bool, "A desktop session is reachable"),
        fact(Driver, "driver.version", Version, "The driver's release, such as 580.65.06"),
        fact(Driver, "driver.cuda", Version, "The CUDA version that the driver provides, such as 13.0"),
        fact(Driver, "driver.ptx", Version, "The newest PTX ISA that really loads"),
        fact(Device, "gpu.count", Number, "How many devices are visible"),
        fact(Device, "gpu.name", Text, "The device's name"),
        fact(Device, "gpu.cc", Version, "Compute capability, such as 9.0"),
        fact(Device, "gpu.memory_gib", Number, "Total memory in GiB"),
        fact(Device, "gpu.driver_model", Choice(&["wddm", "tcc", "mcdm", "none"]), "The Windows driver model; none on native Linux"),
        fact(Device, "gpu.integrated", Bool, "Shares its memory with the host"),
        fact(Device, "gpu.mig", Bool, "Multi-instance mode is on"),
        fact(Device, "gpu.tma", Bool, "Tensor maps (the Tensor Memory Accelerator)"),
        fact(Device, "gpu.cluster_launch", Bool, "Thread block clusters"),
        fact(Device, "gpu.cooperative_launch", Bool, "Cooperative kernel launches"),
        fact(Device, "gpu.managed_memory", Bool, "Managed memory"),
        fact(Device, "gpu.concurrent_managed", Bool, "Host and device can use managed memory at once"),
        fact(Device, "gpu.mempool", Bool, "Stream-ordered memory pools"),
        fact(Device, "gpu.vmm", Bool, "Virtual memory management"),
        fact(Device, "gpu.rdma", Bool, "GPUDirect RDMA"),
        fact(Device, "gpu.multicast", Bool, "Multicast objects"),
        fact(Device, "gpu.p2p", Bool, "Can access the memory of another visible device"),
        fact(Device, "gpu.attribute(N)", Number, "The device attribute with number N in cuda.h"),
        fact(Ipc, "gpu.ipc.memory", Bool, "A second process read and wrote memory through a legacy IPC handle"),
        fact(Ipc, "gpu.ipc.event", Bool, "A second process waited on an event through an IPC handle"),
        fact(Ipc, "gpu.ipc.mempool", Bool, "A second process read and wrote memory from a shared pool"),
        fact(Ipc, "gpu.ipc.vmm", Bool, "A second process mapped, read and wrote a shared allocation"),
        fact(Python, "python.version", Version, "The version of the tests' interpreter"),
        fact(Python, "python.free_threaded", Bool, "That interpreter was built without the GIL"),
        fact(Python, "nvrtc.version", Version, "The NVRTC that it would load"),
        fact(Python, "nvjitlink.version", Version, "The nvJitLink that it would load"),
        fact(Python, "ptx.loadable", Bool, "The driver loads the PTX that this NVRTC writes"),
        fact(Python, "package(\"NAME\")", Package, "An installed package's version; by itself, whether it is installed"),
        fact(Declared, "row.KEY", Loose, "One of the row's own keys"),
        fact(Declared, "env(\"NAME\")", Loose, "An environment variable; only those that the config mentions are recorded"),
        fact(Declared, "custom.NAME", Loose, "The output of a command listed under `custom`"),
    ]
};
