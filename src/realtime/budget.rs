//! A server's account. It reads no clock: times are since some origin, so a simulation can drive it.

use std::collections::VecDeque;
use std::time::Duration;

use super::Server;

/// A sporadic server's refills fall on this many points of a period, which bounds their number.
const GRID: u32 = 128;

pub(super) enum Budget {
    Deferrable {
        server: Server,
        /// In nanoseconds, and below zero after an overrun.
        left: i128,
        /// The period that `left` is of.
        period: u128,
    },
    Sporadic {
        server: Server,
        /// When each piece can be used, in order. They add up to the budget.
        pieces: VecDeque<(Duration, Duration)>,
    },
}

impl Budget {
    pub fn new(server: Server) -> Self {
        if server.is_sporadic {
            Self::Sporadic { server, pieces: [(Duration::ZERO, server.budget)].into() }
        } else {
            Self::Deferrable { server, left: server.budget.as_nanos() as i128, period: 0 }
        }
    }

    /// When a call may begin, if that is later than `now`.
    pub fn refill_after(&mut self, now: Duration) -> Option<Duration> {
        match self {
            Self::Deferrable { server, left, period } => {
                let (budget, length) = (server.budget.as_nanos() as i128, server.period.as_nanos());
                let passed = (now.as_nanos() / length).saturating_sub(*period);
                *period += passed;
                *left = (*left + passed as i128 * budget).min(budget);
                let refills = (*left <= 0).then(|| (-*left / budget + 1) as u128)?;
                Some(nanos((*period + refills) * length))
            }
            Self::Sporadic { pieces, .. } => {
                pieces.front().map(|piece| piece.0).filter(|&at| at > now)
            }
        }
    }

    /// Charges a call that was `ready` and has `begun` at those times. What the budget lacks is
    /// taken from the refills to come, so an overrun never raises the rate.
    pub fn charge(&mut self, ready: Duration, begun: Duration, mut cost: Duration) {
        let (server, pieces) = match self {
            Self::Deferrable { left, .. } => return *left -= cost.as_nanos() as i128,
            Self::Sporadic { server, pieces } => (server, pieces),
        };
        // A pool that was held up for long must not save refills up.
        let active = ready.max(begun.saturating_sub(server.period));
        let step = (server.period / GRID).as_nanos().max(1);
        let active = nanos(active.as_nanos() / step * step);
        let laps = cost.as_nanos() / server.budget.as_nanos();
        if laps > 0 {
            let delay = nanos(laps * server.period.as_nanos());
            pieces.iter_mut().for_each(|(at, _)| *at = active.max(*at).saturating_add(delay));
            cost -= nanos(laps * server.budget.as_nanos());
        }
        while !cost.is_zero()
            && let Some((at, amount)) = pieces.pop_front()
        {
            let spent = amount.min(cost);
            cost -= spent;
            if spent < amount {
                pieces.push_front((at, amount - spent));
            }
            let refill = active.max(at).saturating_add(server.period);
            match pieces.back_mut() {
                Some((last, amount)) if *last >= refill => *amount += spent,
                _ => pieces.push_back((refill, spent)),
            }
        }
        // The pieces that are already usable need not be told apart.
        while pieces.get(1).is_some_and(|&(at, _)| at <= active)
            && let Some((_, amount)) = pieces.pop_front()
        {
            pieces[0].1 += amount;
        }
    }
}

pub(super) fn nanos(nanos: u128) -> Duration {
    Duration::from_nanos(nanos.try_into().unwrap_or(u64::MAX))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ms(millis: u64) -> Duration {
        Duration::from_millis(millis)
    }

    /// When each call of a backlog that is ready at `ready` begins.
    fn starts(server: Server, ready: u64, cost: u64, calls: usize) -> Vec<u64> {
        let (mut budget, mut now) = (Budget::new(server), ms(ready));
        let call = |_| {
            while let Some(refill) = budget.refill_after(now) {
                now = refill;
            }
            let begun = now;
            now += ms(cost);
            budget.charge(ms(ready), begun, ms(cost));
            begun.as_millis() as u64
        };
        (0..calls).map(call).collect()
    }

    #[test]
    fn a_deferrable_server_can_spend_two_budgets_back_to_back_and_a_sporadic_one_cannot() {
        assert_eq!(
            starts(Server::deferrable(ms(20), ms(128)), 108, 10, 5),
            [108, 118, 128, 138, 256]
        );
        assert_eq!(
            starts(Server::sporadic(ms(20), ms(128)), 108, 10, 5),
            [108, 118, 236, 246, 364]
        );
    }

    #[test]
    fn an_overrun_is_paid_back_so_the_rate_is_the_budgets() {
        for server in [Server::deferrable, Server::sporadic].map(|kind| kind(ms(30), ms(100))) {
            for cost in [1, 28, 30, 45, 250] {
                let (last, spent) = (starts(server, 7, cost, 1001)[1000], 1000 * cost);
                assert!(last.abs_diff(spent * 100 / 30) <= 110, "{server:?}, {cost} ms: {last}");
            }
        }
    }

    #[test]
    fn an_idle_server_saves_nothing_up() {
        for server in [Server::deferrable, Server::sporadic].map(|kind| kind(ms(20), ms(100))) {
            assert_eq!(starts(server, 10_000, 10, 3), [10_000, 10_010, 10_100]);
        }
    }

    #[test]
    fn tiny_calls_leave_a_sporadic_server_few_pieces() {
        let mut budget = Budget::new(Server::sporadic(ms(50), ms(100)));
        for now in (0..100_000).map(|n| Duration::from_micros(10 * n)) {
            budget.charge(now, now, Duration::from_micros(1));
        }
        let Budget::Sporadic { pieces, .. } = budget else { unreachable!() };
        assert!(pieces.len() <= GRID as usize + 2, "{}", pieces.len());
        assert_eq!(pieces.iter().map(|piece| piece.1).sum::<Duration>(), ms(50));
    }
}
