package names

// InstalledAnnotation is on a CRD that whdev created. Its value is MACHINE/RUN.
const InstalledAnnotation = "whdev.dev/installed-by"
