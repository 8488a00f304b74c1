// Package metrics reports what gates do through OpenTelemetry. It uses the API
// alone: the program picks the SDK and the exporter.
//
// A gate counts all the time, and the instruments read its counters when they
// are collected, so no request ever calls into OpenTelemetry. Every attribute
// value is a name from the policy or one of a fixed set: clients cannot add
// series, however many there are.
package metrics

import (
	"errors"
	"fmt"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
)

const scope = "github.com/weir/weir/metrics"

// An instrumentSet makes observable instruments, and remembers them and any
// error for the one callback that will feed them all.
type instrumentSet struct {
	meter metric.Meter
	made  []metric.Observable
	err   error
}

func newInstrumentSet(provider metric.MeterProvider) (*instrumentSet, error) {
	if provider == nil {
		return nil, errors.New("metrics: the provider is nil; pass the SDK's, or otel.GetMeterProvider()")
	}
	return &instrumentSet{meter: provider.Meter(scope)}, nil
}

// counter makes an instrument for a total that only grows.
func (s *instrumentSet) counter(name, unit, description string) metric.Int64Observable {
	return s.add(s.meter.Int64ObservableCounter(name, metric.WithUnit(unit), metric.WithDescription(description)))
}

// level makes an instrument for an amount that can be summed over processes.
func (s *instrumentSet) level(name, unit, description string) metric.Int64Observable {
	return s.add(s.meter.Int64ObservableUpDownCounter(name, metric.WithUnit(unit), metric.WithDescription(description)))
}

// gauge makes an instrument for a state, which it makes no sense to sum.
func (s *instrumentSet) gauge(name, unit, description string) metric.Int64Observable {
	return s.add(s.meter.Int64ObservableGauge(name, metric.WithUnit(unit), metric.WithDescription(description)))
}

// seconds makes an instrument for a total time that only grows.
func (s *instrumentSet) seconds(name, description string) metric.Float64Observable {
	instrument, err := s.meter.Float64ObservableCounter(name, metric.WithUnit("s"), metric.WithDescription(description))
	s.made, s.err = append(s.made, instrument), errors.Join(s.err, err)
	return instrument
}

// duration makes an instrument for a time that rises and falls.
func (s *instrumentSet) duration(name, description string) metric.Float64Observable {
	instrument, err := s.meter.Float64ObservableGauge(name, metric.WithUnit("s"), metric.WithDescription(description))
	s.made, s.err = append(s.made, instrument), errors.Join(s.err, err)
	return instrument
}

func (s *instrumentSet) add(instrument metric.Int64Observable, err error) metric.Int64Observable {
	s.made, s.err = append(s.made, instrument), errors.Join(s.err, err)
	return instrument
}

// register has observe called at each collection.
func (s *instrumentSet) register(observe metric.Callback) (metric.Registration, error) {
	if s.err != nil {
		return nil, fmt.Errorf("metrics: making instruments: %w", s.err)
	}
	registration, err := s.meter.RegisterCallback(observe, s.made...)
	if err != nil {
		return nil, fmt.Errorf("metrics: %w", err)
	}
	return registration, nil
}

// A series observes instruments under one set of attributes.
type series struct {
	observer metric.Observer
	labels   []attribute.KeyValue
	option   []metric.ObserveOption
}

// with returns s with one more attribute.
func (s series) with(key, value string) series {
	s.labels = append(s.labels[:len(s.labels):len(s.labels)], attribute.String(key, value))
	s.option = []metric.ObserveOption{metric.WithAttributes(s.labels...)}
	return s
}

func (s series) observe(instrument metric.Int64Observable, value int64) {
	s.observer.ObserveInt64(instrument, value, s.option...)
}
