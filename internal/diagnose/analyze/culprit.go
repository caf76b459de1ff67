package analyze

// FindCulprit tries the objects of a failed conversion alone, and returns the
// first that fails, provided that another converts. An error from try means
// that it cannot tell, and ends the search.
func FindCulprit[T any](objects []T, try func(T) (converts bool, err error)) (culprit T, found bool) {
	firstBad := -1
	anyGood := false
	for i, object := range objects {
		converts, err := try(object)
		switch {
		case err != nil:
			return culprit, false
		case converts:
			anyGood = true
		case firstBad < 0:
			firstBad = i
		}
		if anyGood && firstBad >= 0 {
			return objects[firstBad], true
		}
	}
	return culprit, false
}
