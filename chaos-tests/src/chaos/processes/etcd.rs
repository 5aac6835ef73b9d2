//! The troubles of a real etcd. One follows another, so they never overlap.

use std::cell::RefCell;
use std::time::Duration;

use anyhow::Result;
use etcd_client::{AlarmAction, AlarmOptions, AlarmType, Client, StatusResponse};
use ironlease::local::wait_for;
use ironlease_sim::local::LocalEtcd;
use tokio::sync::Mutex;
use tokio::time::timeout;

const CALL_TIMEOUT: Duration = Duration::from_secs(2);

pub(super) struct Etcd {
    pub endpoints: Vec<String>,
    members: Mutex<LocalEtcd>,
    /// One for each member.
    clients: Vec<Client>,
    victims: RefCell<Vec<usize>>,
}

impl Etcd {
    pub async fn new(members: LocalEtcd) -> Result<Self> {
        let (endpoints, mut clients) = (members.endpoints(), Vec::new());
        for endpoint in &endpoints {
            clients.push(Client::connect([endpoint], None).await?);
        }
        Ok(Self { endpoints, members: Mutex::new(members), clients, victims: RefCell::default() })
    }

    async fn status(&self, member: usize) -> Option<StatusResponse> {
        timeout(CALL_TIMEOUT, self.clients[member].clone().status()).await.ok()?.ok()
    }

    /// Of the first member's file, if that answers.
    pub async fn used_bytes(&self) -> Option<u64> {
        self.status(0).await?.raft_used_db_size().try_into().ok()
    }

    async fn leader(&self) -> Result<usize> {
        let find = async || {
            for member in 0..self.clients.len() {
                if let Some(status) = self.status(member).await
                    && status.header().is_some_and(|header| header.member_id() == status.leader())
                {
                    return Ok(Some(member));
                }
            }
            Ok(None)
        };
        wait_for("etcd to have a leader", find).await
    }

    pub async fn kill_leader_and(&self, followers: usize) -> Result<()> {
        let leader = self.leader().await?;
        for member in (leader..=leader + followers).map(|member| member % self.clients.len()) {
            self.members.lock().await.kill(member)?;
            self.victims.borrow_mut().push(member);
        }
        Ok(())
    }

    pub async fn restart(&self) -> Result<()> {
        for member in self.victims.take() {
            self.members.lock().await.restart(member).await?;
        }
        Ok(())
    }

    pub async fn pause_leader(&self) -> Result<()> {
        let leader = self.leader().await?;
        self.victims.borrow_mut().push(leader);
        Ok(self.members.lock().await.pause(leader)?)
    }

    pub async fn resume(&self) -> Result<()> {
        let mut members = self.members.lock().await;
        Ok(self.victims.take().into_iter().try_for_each(|member| members.resume(member))?)
    }

    /// Raises or clears the alarm with which etcd marks a full quota, and by which it refuses writes.
    pub async fn set_no_space(&self, is_full: bool) -> Result<()> {
        let action = if is_full { AlarmAction::Activate } else { AlarmAction::Deactivate };
        let set = async || {
            // An alarm is filed under a member's id, and any id will do.
            let mut options = AlarmOptions::new();
            options.with_member(1);
            let mut client = self.clients[self.leader().await?].clone();
            let set =
                timeout(5 * CALL_TIMEOUT, client.alarm(action, AlarmType::Nospace, Some(options))).await;
            Ok(set.ok().and_then(Result::ok).map(drop))
        };
        wait_for("etcd to take the alarm", set).await
    }
}
