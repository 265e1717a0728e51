package main

import (
	"context"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/parsec/parsec"
	"github.com/parsec/parsec/sink"
	"github.com/parsec/parsec/sink/webhooksink"
)

//go:embed tables.sql
var tables string

var errDeclined = errors.New("the card was declined")

type shop struct {
	db     *pgxpool.Pool
	parsec *parsec.Parsec
}

type order struct {
	ID       int64  `json:"id"`
	Customer string `json:"customer"`
	Product  string `json:"product"`
}

type event struct {
	Type  string `json:"type"`
	Order order  `json:"data"`
}

// place stores an order and its events, or none of them.
func (s *shop) place(ctx context.Context, o order, declined bool) error {
	return pgx.BeginFunc(ctx, s.db, func(tx pgx.Tx) error {
		const insert = "INSERT INTO shop.orders (customer, product) VALUES ($1, $2) RETURNING id"
		if err := tx.QueryRow(ctx, insert, o.Customer, o.Product).Scan(&o.ID); err != nil {
			return err
		}
		if err := s.announce(ctx, tx, event{"order.placed", o}); err != nil {
			return err
		}
		if declined {
			return errDeclined // the rollback takes order.placed with it
		}
		return s.announce(ctx, tx, event{"order.paid", o})
	})
}

// announce has an event sent once tx commits. The tenant keeps one customer's
// outage from delaying another, and the key keeps an order's events in order.
func (s *shop) announce(ctx context.Context, tx pgx.Tx, e event) error {
	body, err := json.Marshal(e)
	if err != nil {
		return err
	}
	_, err = s.parsec.EnqueueTx(ctx, tx, "hooks", sink.Message{
		Tenant: e.Order.Customer, OrderKey: fmt.Sprint("order-", e.Order.ID), Subject: e.Type, Body: body,
	})
	return err
}

// endpoint is asked at each attempt, so a new URL or secret also serves the events that are waiting.
func (s *shop) endpoint(ctx context.Context, m sink.Message) (e webhooksink.Endpoint, err error) {
	err = s.db.QueryRow(ctx, "SELECT hook_url, hook_secret FROM shop.customers WHERE name = $1", m.Tenant).Scan(&e.URL, &e.Secret)
	if errors.Is(err, pgx.ErrNoRows) {
		err = sink.Terminal(fmt.Errorf("no customer is named %q", m.Tenant))
	}
	return e, err
}

func (s *shop) handleOrder(w http.ResponseWriter, r *http.Request) {
	r.Body = http.MaxBytesReader(w, r.Body, 4<<10)
	o := order{Customer: r.PostFormValue("customer"), Product: r.PostFormValue("product")}
	if o.Customer == "" || o.Product == "" {
		http.Error(w, "Name a customer and a product, in under 4 KiB.", http.StatusBadRequest)
		return
	}
	switch err := s.place(r.Context(), o, r.PostFormValue("declined") != ""); {
	case errors.Is(err, errDeclined):
		http.Error(w, "The card was declined, so there is no order and no event.", http.StatusPaymentRequired)
	case err != nil:
		slog.ErrorContext(r.Context(), "placing an order", "error", err)
		http.Error(w, "The order was not placed.", http.StatusInternalServerError)
	default:
		http.Redirect(w, r, "/", http.StatusSeeOther)
	}
}
