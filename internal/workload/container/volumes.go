package container

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"path/filepath"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/whdev/whdev/internal/base/words"
	"github.com/whdev/whdev/internal/workload"
)

// ServiceAccountPath is where a pod has its token, its namespace and the API server's CA.
const ServiceAccountPath = "/var/run/secrets/kubernetes.io/serviceaccount"

// IsConventional reports whether a mountPath is one that Kubernetes or controller-runtime has fixed.
func IsConventional(mountPath string) bool {
	return mountPath == ServiceAccountPath || mountPath == controllerRuntimeDir
}

// File is one of a volume's.
type File struct {
	Data []byte
	Mode fs.FileMode
}

// Mount is a volume, or a part of one, at its path in the container.
type Mount struct {
	Path string
	// From says in a few words where its files come from.
	From string
	// Files are by their paths below Path. A mount of one file has it under ".".
	// An emptyDir, which the process fills, has none.
	Files map[string]File
	// Scratch marks an emptyDir.
	Scratch bool
}

// volume is one that the container mounts. Whatever its type, its files are given as projections.
type volume struct {
	corev1.VolumeMount
	source      corev1.VolumeSource
	projections []corev1.VolumeProjection
	defaultMode *int32
}

func volumeOf(mount corev1.VolumeMount, source corev1.VolumeSource) volume {
	mount.MountPath = path.Join("/", mount.MountPath)
	v := volume{VolumeMount: mount, source: source}
	var only corev1.VolumeProjection
	switch {
	case source.Projected != nil:
		v.projections = source.Projected.Sources
		v.defaultMode = source.Projected.DefaultMode
		return v
	case source.ConfigMap != nil:
		from := source.ConfigMap
		only.ConfigMap = &corev1.ConfigMapProjection{Items: from.Items, Optional: from.Optional}
		only.ConfigMap.Name = from.Name
		v.defaultMode = from.DefaultMode
	case source.Secret != nil:
		from := source.Secret
		only.Secret = &corev1.SecretProjection{Items: from.Items, Optional: from.Optional}
		only.Secret.Name = from.SecretName
		v.defaultMode = from.DefaultMode
	case source.DownwardAPI != nil:
		only.DownwardAPI = &corev1.DownwardAPIProjection{Items: source.DownwardAPI.Items}
		v.defaultMode = source.DownwardAPI.DefaultMode
	default:
		return v
	}
	v.projections = []corev1.VolumeProjection{only}
	return v
}

// isEmptyDir knows that a volume of no type is one.
func (v volume) isEmptyDir() bool {
	hasNoType := v.source == corev1.VolumeSource{} && v.projections == nil
	return v.source.EmptyDir != nil || hasNoType
}

// rootCA is the ConfigMap in which each namespace has the API server's CA.
func rootCA() workload.Source {
	return workload.Source{Kind: workload.ConfigMap, Name: "kube-root-ca.crt"}
}

// serviceAccountVolume is the one that the API server adds to a pod.
func serviceAccountVolume() volume {
	ca := &corev1.ConfigMapProjection{}
	ca.Name = rootCA().Name
	namespace := corev1.DownwardAPIVolumeFile{
		Path:     "namespace",
		FieldRef: &corev1.ObjectFieldSelector{FieldPath: "metadata.namespace"},
	}
	return volume{
		VolumeMount: corev1.VolumeMount{MountPath: ServiceAccountPath},
		projections: []corev1.VolumeProjection{
			{ServiceAccountToken: &corev1.ServiceAccountTokenProjection{Path: "token"}},
			{ConfigMap: ca},
			{DownwardAPI: &corev1.DownwardAPIProjection{Items: []corev1.DownwardAPIVolumeFile{namespace}}},
		},
	}
}

// volumes are the container's, each before those that are mounted within it.
func (s Spec) volumes() (all []volume) {
	pod := s.Workload.Template.Spec
	for _, mount := range s.Container.VolumeMounts {
		source := corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{}}
		// One that the pod does not list is from a StatefulSet's volumeClaimTemplates.
		if at := slices.IndexFunc(pod.Volumes, func(v corev1.Volume) bool { return v.Name == mount.Name }); at >= 0 {
			source = pod.Volumes[at].VolumeSource
		}
		all = append(all, volumeOf(mount, source))
	}

	hasOwnToken := slices.ContainsFunc(all, func(v volume) bool { return v.MountPath == ServiceAccountPath })
	wantsNoToken := pod.AutomountServiceAccountToken != nil && !*pod.AutomountServiceAccountToken
	if !hasOwnToken && !wantsNoToken {
		all = append(all, serviceAccountVolume())
	}
	slices.SortStableFunc(all, func(a, b volume) int { return cmp.Compare(a.MountPath, b.MountPath) })
	return all
}

// MountPaths are those of the container's volumes.
func (s Spec) MountPaths() (paths []string) {
	for _, v := range s.volumes() {
		paths = append(paths, v.MountPath)
	}
	return paths
}

func (t *translation) addMounts() {
	for _, v := range t.spec.volumes() {
		isScratch := v.isEmptyDir() && !t.getsCertificateElsewhere(v)
		if isScratch && t.local.Exists(v.MountPath) {
			continue // such as /tmp, for which this machine's serves
		}
		mount := Mount{Path: v.MountPath, From: "an empty directory", Scratch: true}
		var err error
		if !isScratch {
			mount, err = t.mountOf(v)
		}
		if err != nil {
			t.missingMounts = append(t.missingMounts, v.MountPath)
			t.leaveOut(v.MountPath, "%v", err)
			continue
		}
		t.Mounts = append(t.Mounts, mount)
	}
}

func (t *translation) mountOf(v volume) (Mount, error) {
	mount := Mount{Path: v.MountPath, From: t.describe(v), Files: map[string]File{}}
	switch {
	case v.MountPath == "/":
		return mount, errors.New("no volume can take the place of the root directory")
	case t.getsCertificateElsewhere(v):
		return t.servingMount(v), nil
	case v.projections == nil && v.source.Projected == nil:
		return mount, errors.New("whdev carries only ConfigMap, Secret, projected, downward and emptyDir volumes")
	}
	for _, projection := range v.projections {
		if err := t.project(mount.Files, projection, v.defaultMode); err != nil {
			return mount, err
		}
	}
	if err := checkPaths(mount.Files); err != nil {
		return mount, err
	}
	if v.SubPathExpr != "" {
		return mount, errors.New("whdev does not follow a subPathExpr")
	}
	mount.Files = below(mount.Files, path.Clean(v.SubPath))
	return mount, nil
}

func (t *translation) describe(v volume) string {
	var parts []string
	for _, projection := range v.projections {
		source := referenceOfFiles(projection).Source
		switch {
		case source == rootCA():
		case source.Name != "" && source == t.servingSecret:
			parts = append(parts, "whdev's certificate, in place of the "+source.String())
		case source.Name != "":
			parts = append(parts, source.String())
		case projection.ServiceAccountToken != nil:
			parts = append(parts, "a token")
		case projection.DownwardAPI != nil:
			parts = append(parts, "the pod's fields")
		}
	}
	return words.List(slices.Compact(parts))
}

// project adds one projection's files.
func (t *translation) project(files map[string]File, projection corev1.VolumeProjection, defaultMode *int32) error {
	add := func(name string, data []byte, mode *int32) {
		files[path.Clean(name)] = File{Data: data, Mode: modeOf(cmp.Or(mode, defaultMode))}
	}
	ref := referenceOfFiles(projection)
	switch {
	case ref.Kind != "":
		return t.projectKeys(ref, add)
	case projection.ServiceAccountToken != nil:
		token := t.data.Tokens[projection.ServiceAccountToken.Audience]
		add(projection.ServiceAccountToken.Path, []byte(token.Value), nil)
		return token.Err
	case projection.DownwardAPI != nil:
		for _, item := range projection.DownwardAPI.Items {
			value, err := t.spec.downward(item.FieldRef, item.ResourceFieldRef)
			if err != nil {
				t.leaveOut("the file "+item.Path, "%v", err)
				continue
			}
			add(item.Path, []byte(value), item.Mode)
		}
		return nil
	}
	return errors.New("whdev does not know one of its projections")
}

func (t *translation) projectKeys(ref reference, add func(name string, data []byte, mode *int32)) error {
	data, err := t.data.read(ref)
	if err != nil {
		return err
	}
	if len(ref.items) == 0 {
		for key, value := range data {
			add(key, value, nil)
		}
	}
	for _, item := range ref.items {
		value, exists, err := t.data.readKey(ref, item.Key)
		if err != nil {
			return err
		}
		if exists {
			add(item.Path, value, item.Mode)
		}
	}
	return nil
}

// modeOf keeps a file to its owner, and keeps it executable if it is.
func modeOf(inPod *int32) fs.FileMode {
	if inPod != nil && *inPod&0o111 != 0 {
		return 0o700
	}
	return 0o600
}

// checkPaths refuses what an API server would, since manifests have not passed one.
func checkPaths(files map[string]File) error {
	for _, name := range slices.Sorted(maps.Keys(files)) {
		if !filepath.IsLocal(name) || name == "." || strings.HasPrefix(name, "..") {
			return fmt.Errorf("its file %q would lie outside it", name)
		}
	}
	return nil
}

// below returns the files within a subPath, by their paths from there.
func below(files map[string]File, subPath string) map[string]File {
	if subPath == "." {
		return files
	}
	within := map[string]File{}
	for name, file := range files {
		if rest, isWithin := Below(subPath, name); isWithin {
			within[rest] = file
		}
	}
	return within
}

// Below returns the way from a directory to a path, which is "." for the directory itself.
// It is false for a path outside it. Both are clean, with slashes.
func Below(dir, name string) (rest string, isWithin bool) {
	if name == dir {
		return ".", true
	}
	return strings.CutPrefix(name, dir+"/")
}
