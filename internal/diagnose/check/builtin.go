package check

import (
	"encoding/json"
	"maps"
	"reflect"
	"slices"
	"strings"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/whdev/whdev/internal/base/jsondoc"
	"github.com/whdev/whdev/internal/diagnose/check/fill"
)

// This file writes a schema for a built-in kind, from its Go type.

// enumValues has one value for each of k8s.io/api's string types that take only a few. Reflection
// cannot see them, so a field of any other such type is left unfilled.
const enumValues = `AppArmorProfileType=RuntimeDefault AzureDataDiskCachingMode=ReadOnly AzureDataDiskKind=Managed
	Capability=NET_BIND_SERVICE CompletionMode=Indexed ConcurrencyPolicy=Forbid ConditionStatus=True
	ContainerRestartPolicy=Always ContainerRestartRuleAction=Restart ContainerRestartRuleOnExitCodesOperator=In
	DNSPolicy=Default DaemonSetUpdateStrategyType=RollingUpdate DeploymentStrategyType=RollingUpdate
	FinalizerName=kubernetes GRPCProbeMode=Plaintext HTTPProtocol=HTTP1
	HostPathType=Directory IPFamily=IPv4 IPFamilyPolicy=SingleStack LabelSelectorOperator=In
	LimitType=Container MountPropagationMode=HostToContainer NodeInclusionPolicy=Honor NodeSelectorOperator=In
	OSName=linux PathType=Prefix PersistentVolumeAccessMode=ReadWriteOnce PersistentVolumeMode=Filesystem
	PersistentVolumeClaimRetentionPolicyType=Retain PersistentVolumeReclaimPolicy=Retain
	PodConditionType=example.invalid/ready PodFSGroupChangePolicy=OnRootMismatch PodFailurePolicyAction=Ignore
	PodFailurePolicyOnExitCodesOperator=In PodManagementPolicyType=Parallel PodReplacementPolicy=Failed
	PodSELinuxChangePolicy=Recursive PolicyType=Ingress PreemptionPolicy=PreemptLowerPriority ProcMountType=Default
	Protocol=TCP PullPolicy=IfNotPresent RecursiveReadOnlyMode=Disabled ResourceName=cpu
	ResourceQuotaScope=NotTerminating ResourceResizeRestartPolicy=NotRequired RestartPolicy=Always
	ScopeSelectorOperator=In SeccompProfileType=RuntimeDefault SecretType=Opaque ServiceAffinity=ClientIP
	ServiceExternalTrafficPolicy=Local ServiceInternalTrafficPolicy=Local ServiceType=LoadBalancer Signal=SIGTERM
	StatefulSetUpdateStrategyType=RollingUpdate StorageMedium=Memory SupplementalGroupsPolicy=Strict
	TaintEffect=NoExecute TerminationMessagePolicy=FallbackToLogsOnError TolerationOperator=Equal
	UID=00000000-0000-4000-8000-000000000001 URIScheme=HTTPS UnhealthyPodEvictionPolicyType=AlwaysAllow
	UnsatisfiableConstraintAction=ScheduleAnyway`

// exampleValues has one for the plain strings that have a form, by the field's name.
const exampleValues = `apiVersion=v1 cidr=192.0.2.0/24 clusterIP=192.0.2.1 clusterIPs=192.0.2.1 devicePath=/dev/filled
	except=192.0.2.0/25 externalIPs=192.0.2.2 fieldPath=metadata.name hostIP=192.0.2.3
	image=example.invalid/filled:1 ip=192.0.2.4 loadBalancerIP=192.0.2.5 loadBalancerSourceRanges=192.0.2.0/24
	mountPath=/filled nameservers=192.0.2.6 resource=limits.cpu terminationMessagePath=/filled/log timeZone=Etc/UTC
	trafficDistribution=PreferClose workingDir=/filled`

// neverSent are fields that no webhook gets when an object is created.
const neverSent = "ephemeralContainers stringData"

func valueIn(table, name string) (_ *apiextensionsv1.JSON, found bool) {
	for entry := range strings.FieldsSeq(table) {
		if value, isIt := strings.CutPrefix(entry, name+"="); isIt {
			return &apiextensionsv1.JSON{Raw: jsondoc.Encode(value)}, true
		}
	}
	return nil, false
}

// schemaOfType takes the name of the type's field, and the types that it lies within. A
// schema without a type is one for which no value is known.
func schemaOfType(t reflect.Type, name string, within []reflect.Type) fill.Schema {
	if special, isSpecial := specialSchema(t); isSpecial {
		return special
	}
	switch t.Kind() {
	case reflect.Pointer:
		return schemaOfType(t.Elem(), name, within)
	case reflect.Bool:
		return fill.Schema{Type: "boolean"}
	case reflect.Int, reflect.Int32, reflect.Int64:
		return fill.Schema{Type: "integer"}
	case reflect.String:
		return schemaOfString(t, name)
	case reflect.Slice:
		item := schemaOfType(t.Elem(), name, within)
		return fill.Schema{Type: "array", Items: &apiextensionsv1.JSONSchemaPropsOrArray{Schema: &item}}
	case reflect.Map:
		return schemaOfMap(t, within)
	case reflect.Struct:
		if !slices.Contains(within, t) {
			return schemaOfStruct(t, append(slices.Clip(within), t))
		}
	}
	return fill.Schema{}
}

// specialSchema knows the types whose JSON is not that of their fields.
func specialSchema(t reflect.Type) (_ fill.Schema, isSpecial bool) {
	switch t {
	case reflect.TypeFor[resource.Quantity]():
		return fill.Schema{Type: "string", Pattern: "^[1-9]$"}, true
	case reflect.TypeFor[intstr.IntOrString]():
		return fill.Schema{Type: "integer"}, true
	case reflect.TypeFor[metav1.Time]():
		return fill.Schema{Type: "string", Format: "date-time"}, true
	case reflect.TypeFor[metav1.Duration]():
		return fill.Schema{Type: "string", Format: "duration"}, true
	case reflect.TypeFor[[]byte]():
		return fill.Schema{Type: "string", Format: "byte"}, true
	case reflect.TypeFor[metav1.ObjectMeta]():
		return fill.Metadata(), true
	}
	decodesItself := reflect.PointerTo(t).Implements(reflect.TypeFor[json.Unmarshaler]())
	return fill.Schema{}, t.Kind() == reflect.Struct && decodesItself
}

func schemaOfString(t reflect.Type, name string) fill.Schema {
	if t.PkgPath() == "" {
		example, _ := valueIn(exampleValues, name)
		return fill.Schema{Type: "string", Example: example}
	}
	if value, isKnown := valueIn(enumValues, t.Name()); isKnown {
		return fill.Schema{Type: "string", Enum: []apiextensionsv1.JSON{*value}}
	}
	return fill.Schema{}
}

func schemaOfMap(t reflect.Type, within []reflect.Type) fill.Schema {
	value := schemaOfType(t.Elem(), "", within)
	if key, hasFewKeys := valueIn(enumValues, t.Key().Name()); hasFewKeys {
		name := strings.Trim(string(key.Raw), `"`)
		return fill.Schema{Type: "object", Properties: map[string]fill.Schema{name: value}}
	}
	return fill.Schema{Type: "object", AdditionalProperties: &apiextensionsv1.JSONSchemaPropsOrBool{Schema: &value}}
}

func schemaOfStruct(t reflect.Type, within []reflect.Type) fill.Schema {
	schema := fill.Schema{Type: "object", Properties: map[string]fill.Schema{}}
	for field := range t.Fields() {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		isLeftOut := name == "-" || !field.IsExported() || slices.Contains(strings.Fields(neverSent), name)
		isInnerStatus := name == "status" && len(within) > 1 && field.Type.Kind() == reflect.Struct
		switch {
		case isLeftOut || isInnerStatus || field.Type == reflect.TypeFor[metav1.TypeMeta]():
		case name == "":
			inline := schemaOfType(field.Type, "", within)
			maps.Copy(schema.Properties, inline.Properties)
			schema.Required = append(schema.Required, inline.Required...)
		default:
			property := schemaOfType(field.Type, name, within)
			schema.Properties[name] = property
			// A volume's image is a source like the others, and not the container's, which is always there.
			isSource := field.Type.Kind() == reflect.Pointer && property.Type == "object"
			if _, isOptional := structAt(t, name); !isOptional && !isSource {
				schema.Required = append(schema.Required, name)
			}
		}
	}
	return schema
}
