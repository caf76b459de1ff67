package fill

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"k8s.io/utils/ptr"

	"github.com/whdev/whdev/internal/base/jsondoc"
)

// Styles is how many forms a guessed string takes: a word, a number and a duration.
const Styles = 3

// distinctValues is how many numbers are used before the first comes again. They stay
// small, since many a number is a count, a percentage or a minute.
const distinctValues = 27

// next returns a number from 2 up.
func (f *filler) next() int {
	f.serial++
	return 2 + f.serial%distinctValues
}

// valuesOf has all the values of an enum or a boolean, as JSON.
func valuesOf(schema *Schema) (values []string) {
	for _, choice := range schema.Enum {
		values = append(values, string(choice.Raw))
	}
	if values == nil && schema.Type == "boolean" {
		return []string{"true", "false"}
	}
	return values
}

// listedValue starts with the values that a drop would show in: neither zero nor the default.
func (f *filler) listedValue(at place) jsondoc.Value {
	var telling, zeros, defaults []string
	for _, value := range valuesOf(at.schema) {
		switch {
		case at.schema.Default != nil && string(at.schema.Default.Raw) == value:
			defaults = append(defaults, value)
		case jsondoc.IsZero(jsondoc.Parse([]byte(value))):
			zeros = append(zeros, value)
		default:
			telling = append(telling, value)
		}
	}
	all := slices.Concat(telling, zeros, defaults)
	value := all[f.choose(len(all))]
	if len(all) > 1 {
		f.chosen = append(f.chosen, at.path.String()+"="+value)
	}
	return jsondoc.Parse([]byte(value))
}

func (f *filler) scalar(at place) (_ jsondoc.Value, ok bool) {
	schema := at.schema
	kind := schema.Type
	if schema.XIntOrString && kind == "" {
		kind = []string{"integer", "string"}[f.choose(2)]
	}
	switch kind {
	case "integer", "number":
		return f.number(schema, kind == "integer")
	case "string":
		return f.text(at)
	}
	return nil, false
}

// number looks near a small positive one, and then near the limits. Zero comes last, since omitempty drops it.
func (f *filler) number(schema *Schema, isWhole bool) (_ jsondoc.Value, ok bool) {
	step := ptr.Deref(schema.MultipleOf, 0.5)
	if isWhole && schema.MultipleOf == nil {
		step = 1
	}
	low := ptr.Deref(schema.Minimum, math.Inf(-1))
	high := ptr.Deref(schema.Maximum, math.Inf(1))
	fits := func(n float64) bool {
		isExcludedLow := n == low && schema.ExclusiveMinimum
		isExcludedHigh := n == high && schema.ExclusiveMaximum
		isOfType := !isWhole || n == math.Trunc(n)
		return n >= low && n <= high && !isExcludedLow && !isExcludedHigh && isOfType && !math.IsInf(n, 0)
	}

	wanted := float64(f.next())
	var candidates []float64
	for _, near := range []float64{wanted, low + wanted, high - wanted, low, high} {
		steps := math.Round(near / step)
		candidates = append(candidates, (steps+1)*step, steps*step, (steps-1)*step)
	}
	if schema.MultipleOf == nil {
		candidates = append(candidates, (low+high)/2)
	}
	candidates = append(slices.DeleteFunc(candidates, func(n float64) bool { return n == 0 }), 0)
	at := slices.IndexFunc(candidates, fits)
	if at < 0 {
		return nil, false
	}
	return json.Number(strconv.FormatFloat(candidates[at], 'f', -1, 64)), true
}

// text tries the schema's example and format, then the round's style, and then builds a string from the pattern.
func (f *filler) text(at place) (_ jsondoc.Value, ok bool) {
	schema := at.schema
	pattern, err := regexp.Compile(schema.Pattern)
	if err != nil {
		return nil, false
	}
	shortest := int(min(ptr.Deref(schema.MinLength, 1), maxText))
	longest := int(min(ptr.Deref(schema.MaxLength, maxText), maxText))
	fits := func(text string) bool {
		length := utf8.RuneCountInString(text)
		return length >= shortest && length <= longest && pattern.MatchString(text)
	}

	n := f.next()
	var candidates []string
	if schema.Example != nil {
		candidates = append(candidates, jsondoc.Get[string](jsondoc.Parse(schema.Example.Raw)))
	}
	if sample, isKnown := inFormat(schema.Format, n); isKnown {
		candidates = append(candidates, sample)
	} else {
		candidates = append(candidates, f.guesses(at, n, shortest, longest)...)
	}
	if at := slices.IndexFunc(candidates, fits); at >= 0 {
		return candidates[at], true
	}
	return matching(schema.Pattern, f.serial, fits)
}

func (f *filler) guesses(at place, n, shortest, longest int) []string {
	if at.schema.XIntOrString {
		return []string{fmt.Sprintf("%d%%", n), fmt.Sprintf("%dMi", n)}
	}
	f.Guessed = append(f.Guessed, at.path)
	const smallest = 5 // which fits even a day of the week
	word := fmt.Sprintf("filled%d", f.serial)
	styled := [Styles]string{word, strconv.Itoa(1 + n%smallest), fmt.Sprintf("%ds", n)}[f.round.Style]
	padded := strings.Repeat("x", max(shortest-len(word), 0)) + word
	return []string{styled, padded[max(len(padded)-longest, 0):]}
}

// inFormat has the formats that an API server validates. It passes over any other.
func inFormat(format string, n int) (sample string, isKnown bool) {
	sample, isKnown = map[string]string{
		"bsonobjectid": fmt.Sprintf("%024x", n),
		"byte":         base64.StdEncoding.EncodeToString(fmt.Appendf(nil, "some bytes %d", n)),
		"cidr":         fmt.Sprintf("192.0.2.%d/32", n),
		"creditcard":   "4111111111111111",
		"date":         fmt.Sprintf("2030-01-%02d", n),
		"datetime":     fmt.Sprintf("2030-01-%02dT12:00:00Z", n),
		"duration":     fmt.Sprintf("%ds", n),
		"email":        fmt.Sprintf("user%d@example.invalid", n),
		"hexcolor":     fmt.Sprintf("#0000%02x", n),
		"hostname":     fmt.Sprintf("host%d.example.invalid", n),
		"ipv4":         fmt.Sprintf("192.0.2.%d", n),
		"ipv6":         fmt.Sprintf("2001:db8::%d", n),
		"isbn":         "0306406152",
		"isbn10":       "0306406152",
		"isbn13":       "9780306406157",
		"k8slongname":  fmt.Sprintf("name%d.example.invalid", n),
		"k8sshortname": fmt.Sprintf("name%d", n),
		"mac":          fmt.Sprintf("00:00:5e:00:53:%02x", n),
		"rgbcolor":     fmt.Sprintf("rgb(0,0,%d)", n),
		"ssn":          fmt.Sprintf("000-00-%04d", n),
		"uri":          fmt.Sprintf("https://example.invalid/%d", n),
		"uuid":         fmt.Sprintf("00000000-0000-4000-8000-%012d", n),
		"uuid3":        fmt.Sprintf("00000000-0000-3000-8000-%012d", n),
		"uuid4":        fmt.Sprintf("00000000-0000-4000-8000-%012d", n),
		"uuid5":        fmt.Sprintf("00000000-0000-5000-8000-%012d", n),
	}[strings.ReplaceAll(format, "-", "")]
	return sample, isKnown
}
