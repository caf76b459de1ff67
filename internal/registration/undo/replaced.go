package undo

import "slices"

// These let a redirect take the place of one that an apply has replaced, with no undo between them.

// Subtract changes a CRD that has been read, and not the stored one, to what it is without the rest of the redirect.
func (r Redirect) Subtract(crd *CRD) {
	crd.Spec.Conversion = r.reverse(crd.Spec.Conversion)
	text, hasChanged := r.lastAppliedWithout(crd)
	if hasChanged {
		crd.Metadata.Annotations[lastAppliedAnnotation] = text
	}
	if hasChanged && text == "" {
		delete(crd.Metadata.Annotations, lastAppliedAnnotation)
	}
}

// Inherit keeps from the replaced redirect the annotations and the managers that the apply has not renewed.
func (r *Redirect) Inherit(replaced Redirect) {
	for key, value := range replaced.Annotations {
		if _, isRenewed := r.Annotations[key]; !isRenewed {
			r.Annotations[key] = value
		}
	}
	renewed := Redirect{Managers: slices.Clone(r.Managers)}
	for _, manager := range replaced.Managers {
		for _, f := range manager.Fields.members("") {
			if len(renewed.formerManagers(f)) == 0 {
				r.Managers = withField(r.Managers, manager, f)
			}
		}
	}
}
